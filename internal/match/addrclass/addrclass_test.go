package addrclass

import (
	"net/netip"
	"strings"
	"testing"
)

func TestClasses(t *testing.T) {
	for want, list := range map[Class]string{
		Public: "203.0.113.1 172.32.0.1 100.128.0.1 2001:db8::1 64:ff9b::cb00:7101",
		Private: "10.0.0.1 172.16.0.1 192.168.1.1 127.0.0.53 100.64.0.1 198.18.0.1 ::1 fd00::1 " +
			"::ffff:10.0.0.1 64:ff9b::a00:1",
		Link: "169.254.169.254 ::ffff:169.254.169.254 64:ff9b::a9fe:a9fe fe80::1 fe80::1%eth0 " +
			"fd00:ec2::254 fd00:ec2::254%eth0 " +
			"100.100.100.200 168.63.129.16 192.0.0.192 0.0.0.0 :: 224.0.0.251 ff02::1",
	} {
		for s := range strings.FieldsSeq(list) {
			if got := Of(netip.MustParseAddr(s)); got != want {
				t.Errorf("%s: class %d, want %d", s, got, want)
			}
		}
	}
}
