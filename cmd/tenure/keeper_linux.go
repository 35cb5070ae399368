package main

import "syscall"

// commandAttributes gives the command a process group of its own. The kernel also kills it
// if the keeper dies, which counts when the wrapper is killed in the same moment.
func commandAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}

// ownProgram returns a path to this very program, even after an upgrade has replaced or removed its file.
func ownProgram() (string, error) { return "/proc/self/exe", nil }
