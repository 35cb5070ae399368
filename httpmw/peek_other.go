//go:build !unix

package httpmw

import "syscall"

// Without a read that does not block, all requests go through the transport.
const canPeek = false

func isSilent(syscall.RawConn) bool { return false }
