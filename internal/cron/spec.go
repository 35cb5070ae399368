// Package cron says when the ticks of a schedule fall, and which of them are still
// due after a delay. Packages asynqmw and schedule both follow it.
package cron

import (
	"errors"
	"fmt"
	"strings"
	"time"

	robfig "github.com/robfig/cron/v3"
)

const (
	zonePrefix = "CRON_TZ="
	everyHour  = 1<<24 - 1 // the bits of a spec that names all hours
)

// A Spec is a parsed schedule. Its ticks fall on whole seconds.
type Spec struct {
	text     string
	period   time.Duration        // of "@every"; otherwise zero
	fields   *robfig.SpecSchedule // in UTC, which here stands for any wall clock
	location *time.Location
}

// Parse reads five cron fields, a descriptor such as "@daily", or "@every 90s".
// The spec is in the given location, unless it begins with "CRON_TZ=".
func Parse(text string, location *time.Location) (Spec, error) {
	spec, err := parse(text, location)
	if err != nil {
		return Spec{}, fmt.Errorf("spec %q: %w", text, err)
	}
	return spec, nil
}

func parse(text string, location *time.Location) (Spec, error) {
	words, zone := strings.Fields(text), location.String()
	if len(words) > 0 {
		if key, name, ok := strings.Cut(words[0], "="); ok && (strings.EqualFold(key, "TZ") || strings.EqualFold(key, "CRON_TZ")) {
			var err error
			if location, err = time.LoadLocation(name); err != nil {
				return Spec{}, fmt.Errorf(`bad location, which should look like "Europe/Paris" (without zone files, import time/tzdata): %w`, err)
			}
			words, zone = words[1:], name
		}
	}
	if len(words) == 0 {
		return Spec{}, errors.New(`it has no schedule, such as "0 3 * * *", "@daily" or "@every 90s"`)
	}
	rest := strings.ToLower(strings.Join(words, " "))
	spec := Spec{text: zonePrefix + zone + " " + rest, location: location}

	if period, ok := strings.CutPrefix(rest, "@every "); ok {
		var err error
		switch spec.period, err = time.ParseDuration(period); {
		case strings.Contains(words[1], "M"):
			err = errors.New(`"M" could mean minutes or months: write "m" for minutes, or a spec such as "@monthly"`)
		case err == nil && (spec.period <= 0 || spec.period%time.Second != 0):
			err = errors.New("the period must be a positive number of whole seconds")
		}
		return spec, err
	}
	schedule, err := robfig.ParseStandard(zonePrefix + "UTC " + rest)
	if err != nil {
		return Spec{}, err
	}
	spec.fields = schedule.(*robfig.SpecSchedule) // only "@every" has another type
	// A date that exists at all exists in a leap year.
	if spec.fields.Next(time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)).IsZero() {
		return Spec{}, errors.New("it names no time that ever comes")
	}
	return spec, nil
}

// String returns the spec in its clean form, with its time zone. Cursors store it.
func (s Spec) String() string { return s.text }

// Next returns the first tick after t, in the spec's time zone.
//
// When the clocks change, "@every" and a spec that names every hour follow real
// time. Any other spec fires once for each time that it names: a skipped time fires
// when the gap ends, and a repeated one only the first time.
func (s Spec) Next(t time.Time) time.Time {
	t = t.Truncate(time.Second).In(s.location)
	switch {
	case s.period > 0:
		return t.Add(s.period)
	case s.fields.Hour&everyHour == everyHour:
		return s.nextInRealTime(t)
	}
	reached := wallClock(t)
	if start, _ := t.ZoneBounds(); !start.IsZero() {
		// If the clocks were set back, they have shown later times than they do now.
		reached = Later(reached, wallClock(start.Add(-time.Second)))
	}
	target := s.nextOnWallClock(reached)
	for {
		tick, end := t.Add(max(target.Sub(wallClock(t)), 0)), offsetEnd(t)
		if end.IsZero() || tick.Before(end) {
			return tick
		}
		t = end
	}
}

// nextInRealTime returns the first moment after t at which the wall clock matches.
func (s Spec) nextInRealTime(t time.Time) time.Time {
	for t = t.Add(time.Second); ; {
		wall := wallClock(t)
		tick, end := t.Add(s.nextOnWallClock(wall.Add(-time.Second)).Sub(wall)), offsetEnd(t)
		if end.IsZero() || tick.Before(end) {
			return tick
		}
		t = end
	}
}

func (s Spec) nextOnWallClock(wall time.Time) time.Time {
	if next := s.fields.Next(wall); !next.IsZero() {
		return next
	}
	// The library looks five years ahead, and 29 February can be eight away.
	return s.fields.Next(wall.AddDate(4, 0, 0))
}

// wallClock returns what a clock in t's zone shows at t, as a time in UTC.
func wallClock(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// offsetEnd returns a time after t before which t's zone keeps its offset, or the
// zero time if it keeps it for ever.
func offsetEnd(t time.Time) time.Time {
	_, end := t.ZoneBounds()
	if !end.IsZero() && !end.After(t) {
		// Beyond its table of transitions, package time ends each year after 365 days.
		return end.Add(24 * time.Hour)
	}
	return end
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
