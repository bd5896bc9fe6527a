package bpf

import (
	"encoding/binary"
	"net/netip"
	"testing"
	"time"

	"github.com/agentd/agentd/bpf/obj"
)

func sample(t *testing.T, raw obj.NetEvent, exe, path, data string) Event {
	raw.ExeSize, raw.PathSize = uint16(len(exe)), uint16(len(path))
	header, err := binary.Append(nil, binary.NativeEndian, raw)
	if err != nil {
		t.Fatal(err)
	}
	return decode(append(header, exe+path+data...), time.Unix(100, 0))
}

func TestDecodeARename(t *testing.T) {
	raw := obj.NetEvent{Type: File, Op: OpRename, Time: uint64(time.Second), PathCut: true}
	e := sample(t, raw, "mv\x00bin\x00", "old\x00deep\x00", "new\x00")
	if e.Exe != "/bin/mv" || e.Path != "…/deep/old" || !e.PathCut || e.Data != "/new" || e.Time.Unix() != 101 {
		t.Errorf("got %+v", e)
	}
}

func TestDecodeASocketToDestroy(t *testing.T) {
	from, to := netip.MustParseAddrPort("192.0.2.1:4000"), netip.MustParseAddrPort("192.0.2.2:443")
	data, _ := binary.Append(nil, binary.NativeEndian, obj.NetDoomedSocket{
		Local: toAddress(from.Addr()), LocalPort: from.Port(), Remote: toAddress(to.Addr()), RemotePort: to.Port(),
		Device: 3, Cookie: 9,
	})
	e := sample(t, obj.NetEvent{Type: Destroy}, "", "", string(data))
	local, remote, device, cookie := e.SocketToDestroy()
	if local != from || remote != to || device != 3 || cookie != 9 {
		t.Errorf("got %v, %v, %d, %d", local, remote, device, cookie)
	}
}
