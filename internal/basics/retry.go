package basics

import (
	"context"
	"time"
)

// Retry calls try until it succeeds or ctx ends, and returns its last error. It
// tries at least once. It reports the first failure, and then one in every ten
// seconds or so.
func Retry(ctx context.Context, report func(error), try func() error) error {
	for failures, pause := 0, 10*time.Millisecond; ; failures, pause = failures+1, min(2*pause, 250*time.Millisecond) {
		err := try()
		if err == nil || ctx.Err() != nil {
			return err
		}
		if failures%40 == 0 {
			report(err)
		}
		if !Sleep(ctx, pause) {
			return err
		}
	}
}
