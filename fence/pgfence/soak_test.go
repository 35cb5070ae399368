//go:build soak

package pgfence_test

func init() { pauses = 100 }
