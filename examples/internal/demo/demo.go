// Package demo lets the examples run several replicas with nothing but Go installed.
package demo

import (
	"strings"

	"github.com/alicebob/miniredis/v2"
)

// Redis returns url, or if that is empty the URL of an embedded Redis that runs
// until stop is called.
func Redis(url string) (actualURL string, stop func(), err error) {
	if url = strings.TrimSpace(url); url != "" {
		return url, func() {}, nil
	}
	server, err := miniredis.Run()
	if err != nil {
		return "", nil, err
	}
	return "redis://" + server.Addr(), server.Close, nil
}
