//go:build soak

package kubestore_test

import (
	"testing"

	"github.com/tenure/tenure/internal/testenv"
)

// The server gets nearly 200 requests a second, so this needs a machine with time to spare.
func TestHundredCandidatesAtTheDefaultTTL(t *testing.T) {
	hundredCandidates(t, testenv.StartKubernetes(t), ttl)
}
