//go:build !unix

package httpmw

// Without a read that does not block, all requests go through the transport.
const hasWires = false

func (*wire) sendThenReceive(uintptr) bool { return true }

func (*wire) readArrived(p []byte) (int, error) { return readNothing(p) }
