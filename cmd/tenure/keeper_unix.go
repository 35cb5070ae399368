//go:build unix && !linux

package main

import "syscall"

// commandAttributes gives the command a process group of its own.
func commandAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
