//go:build !unix

package httpmw

import "syscall"

// Without a read that does not block, all requests go through the transport.
const hasWires = false

func (*wire) sendThenReceive(uintptr) bool { return true }

func isSilent(syscall.RawConn) bool { return false }
