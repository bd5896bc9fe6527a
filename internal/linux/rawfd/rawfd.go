// Package rawfd reaches the descriptor behind a connection, for the calls that package net lacks.
package rawfd

import (
	"cmp"
	"syscall"
)

// Use calls do with the descriptor, which stays open until do returns.
func Use(conn syscall.Conn, do func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return UseRaw(raw, do)
}

// UseRaw is Use for a socket that is being made.
func UseRaw(raw syscall.RawConn, do func(fd int) error) error {
	var failure error
	err := raw.Control(func(fd uintptr) { failure = do(int(fd)) })
	return cmp.Or(err, failure)
}
