package server

import (
	"net"
	"path/filepath"
	"testing"
)

func TestASocketOnItsWayOutIsNoDaemon(t *testing.T) {
	path := filepath.Join(t.TempDir(), "s")
	l, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
	if err != nil {
		t.Fatal(err)
	}
	l.SetUnlinkOnClose(false)
	go func() {
		if conn, err := l.Accept(); err == nil {
			conn.Close()
		}
		l.Close()
	}()
	if err := CheckSocket(path); err != nil {
		t.Error(err)
	}
}
