//go:build unix && !linux

package main

import (
	"os"
	"syscall"
)

// commandAttributes gives the command a process group of its own.
func commandAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// ownProgram returns the path of this program.
func ownProgram() (string, error) { return os.Executable() }
