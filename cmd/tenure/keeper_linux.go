package main

import "syscall"

// commandAttributes gives the command a process group of its own. The kernel also kills it
// if the keeper dies, which counts when the wrapper is killed in the same moment.
func commandAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
