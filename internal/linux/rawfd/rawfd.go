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
	var failure error
	err = raw.Control(func(fd uintptr) { failure = do(int(fd)) })
	return cmp.Or(err, failure)
}
