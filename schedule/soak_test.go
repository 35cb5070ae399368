//go:build soak

package schedule_test

import "testing"

func TestSoak(t *testing.T) { restartAndKill(t, 20, 3) }
