// Package basics has a few things that the standard library leaves out.
package basics

import (
	"context"
	"reflect"
	"time"
)

// Sleep reports whether d passed before ctx ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Await reports whether done was closed before ctx ended. If both are so already, it was.
func Await(ctx context.Context, done <-chan struct{}) bool {
	select {
	case <-done:
		return true
	case <-ctx.Done():
	}
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// IsNil reports whether x is nil, or is an interface that holds a nil pointer.
func IsNil(x any) bool {
	v := reflect.ValueOf(x)
	return x == nil || v.Kind() == reflect.Pointer && v.IsNil()
}

// IsComparable reports whether x can be the key of a map.
func IsComparable(x any) bool { return reflect.ValueOf(x).Comparable() }
