package cron

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/tenure/tenure/internal/testenv"
)

const layout = "2006-01-02 15:04"

func mustParse(t *testing.T, text string) Spec {
	t.Helper()
	spec, err := Parse(text, time.UTC)
	testenv.Must(t, err)
	return spec
}

func TestNext(t *testing.T) {
	tokyo, err := time.LoadLocation("Asia/Tokyo")
	testenv.Must(t, err)
	// All times are in UTC. The first of each case is where it starts.
	for text, times := range map[string][]string{
		"0 3 * * *":                        {"2027-01-01 12:00", "2027-01-01 18:00"},
		"CRON_TZ=Europe/Paris 0 3 * * *":   {"2027-01-01 12:00", "2027-01-02 02:00"},
		" tz=Europe/Paris\t0  3 * * Mon\n": {"2027-07-01 12:00", "2027-07-05 01:00"},
		"TZ=UTC @Daily ":                   {"2027-01-01 12:00", "2027-01-02 00:00"},
		"@EVERY  1H30m":                    {"2027-01-01 12:00", "2027-01-01 13:30"},
		"TZ=UTC 0 0 29 2 *":                {"2096-03-01 00:00", "2104-02-29 00:00"},

		"TZ=America/New_York 30 1 * * *":   {"2027-11-06 12:00", "2027-11-07 05:30", "2027-11-08 06:30"},
		"TZ=America/New_York 45 1 * * *":   {"2027-11-07 06:10", "2027-11-08 06:45"},
		"TZ=America/New_York 30 2 * * *":   {"2027-03-13 12:00", "2027-03-14 07:00", "2027-03-15 06:30"},
		"TZ=America/New_York 0 2,3 * * *":  {"2027-03-13 12:00", "2027-03-14 07:00", "2027-03-15 06:00"},
		"TZ=America/New_York 30 * * * *":   {"2027-11-07 05:00", "2027-11-07 05:30", "2027-11-07 06:30", "2027-11-07 07:30"},
		"TZ=America/New_York @hourly":      {"2027-03-14 05:30", "2027-03-14 06:00", "2027-03-14 07:00", "2027-03-14 08:00"},
		"TZ=America/New_York @every 24h":   {"2027-03-13 12:00", "2027-03-14 12:00"},
		"TZ=America/New_York @daily":       {"2040-12-30 12:00", "2040-12-31 05:00", "2041-01-01 05:00", "2041-01-02 05:00"},
		"TZ=Pacific/Apia 0 12 * * *":       {"2011-12-29 23:00", "2011-12-30 10:00", "2011-12-30 22:00"},
		"TZ=Australia/Lord_Howe 0 * * * *": {"2027-10-02 14:00", "2027-10-02 14:30", "2027-10-02 16:00"},
	} {
		spec, err := Parse(text, tokyo)
		testenv.Must(t, err)
		tick, err := time.Parse(layout, times[0])
		testenv.Must(t, err)
		for _, want := range times[1:] {
			tick = spec.Next(tick)
			if got := tick.UTC().Format(layout); got != want {
				t.Errorf("%q: got %s, want %s", text, got, want)
			}
		}
	}
}

// Between them, these zones change their clocks at midnight, by half an hour, by
// two hours, and four times a year.
var zones = []string{"America/New_York", "Europe/Dublin", "America/Santiago", "America/Havana", "Asia/Beirut",
	"Africa/Cairo", "Africa/Casablanca", "Australia/Lord_Howe", "Pacific/Chatham", "Antarctica/Troll", "Asia/Kolkata"}

// worthChecking picks the two days on either side of a clock change, and one in each month.
func worthChecking(t time.Time) bool {
	_, before := t.Add(-48 * time.Hour).Zone()
	_, after := t.Add(48 * time.Hour).Zone()
	return before != after || t.Day() == 1
}

// The model walks through a year in quarters of an hour, and looks at the wall clock.
func TestNextAgreesWithAWallClock(t *testing.T) {
	for _, zone := range zones {
		hourly := mustParse(t, "TZ="+zone+" 15 * * * *")
		daily := map[string]Spec{}
		for _, at := range []string{"00:00", "00:30", "01:45", "02:00", "02:15", "03:00", "23:30"} {
			daily[at] = mustParse(t, "TZ="+zone+" "+at[3:]+" "+at[:2]+" * * *")
		}
		start := time.Date(2027, 1, 1, 12, 0, 0, 0, hourly.location)
		for at, spec := range daily {
			day := start.AddDate(0, 0, 1).Format(time.DateOnly)
			if at > "12:00" {
				day = start.Format(time.DateOnly)
			}
			target, err := time.Parse(layout, day+" "+at)
			testenv.Must(t, err)
			for now := start; now.Year() == 2027; now = now.Add(15 * time.Minute) {
				next := now.Add(15 * time.Minute)
				fires := !wallClock(next).Before(target)
				if fires {
					target = target.AddDate(0, 0, 1)
				}
				if !worthChecking(now) {
					continue
				}
				if got := spec.Next(now); got.Equal(next) != fires || got.Before(next) {
					t.Fatalf("%v: after %v comes %v", spec, now, got)
				}
			}
		}
		for now := start; now.Year() == 2027; now = now.Add(15 * time.Minute) {
			next := now.Add(15 * time.Minute)
			if !worthChecking(now) {
				continue
			}
			if got := hourly.Next(now); got.Equal(next) != (next.Minute() == 15) || got.Before(next) {
				t.Fatalf("%v: after %v comes %v", hourly, now, got)
			}
		}
	}
}

func TestParseRefuses(t *testing.T) {
	for text, want := range map[string]string{
		"":                         "no schedule",
		"TZ=UTC":                   "no schedule",
		"* * * * * *":              "expected exactly 5 fields",
		"61 * * * *":               "above maximum",
		"0 0 30 2 *":               "no time",
		"@every -1s":               "positive",
		"@every 1M":                "minutes or months",
		"TZ=UTC @Every 1h6M":       "minutes or months",
		"@every 100ms":             "whole seconds",
		"@every 1.5s":              "whole seconds",
		"@every day":               "duration",
		"@every":                   "descriptor",
		"CRON_TZ=Mars/Base @daily": "location",
	} {
		if _, err := Parse(text, time.UTC); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got error %v, want one that says %q", text, err, want)
		}
	}
}

func TestBacklogKeepsTheLatestMissedTicks(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, text := range []string{"@every 1s", "@every 7s", "* * * * *"} {
		spec := mustParse(t, text)
		for range 500 {
			cursor := time.Unix(1.8e9, 0)
			now := cursor.Add(time.Duration(random.IntN(600)-20) * time.Second / 2)
			missedBefore := cursor.Add(time.Duration(random.IntN(700)-50) * time.Second / 2)
			if random.IntN(5) == 0 {
				missedBefore = time.Time{}
			}
			catchUp := random.IntN(4)

			var all, want []time.Time
			for tick := spec.Next(cursor); !tick.After(now); tick = spec.Next(tick) {
				all = append(all, tick)
			}
			for i, tick := range all {
				if !tick.Before(missedBefore) || i >= len(all)-catchUp {
					want = append(want, tick)
				}
			}
			got := spec.Backlog(cursor, missedBefore, now, catchUp)
			if lastSkipped := append([]time.Time{cursor}, all...)[len(all)-len(want)]; !got.LastSkipped.Equal(lastSkipped) {
				t.Fatalf("%q: the last skipped tick is %v, want %v", text, got.LastSkipped, lastSkipped)
			}
			if !slices.EqualFunc(got.Due, want, time.Time.Equal) || got.Skipped != len(all)-len(want) {
				t.Fatalf("%q, CatchUp(%d), missed before %v, now %v: got %+v, want %v", text, catchUp, missedBefore, now, got, want)
			}
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"", "TZ=", "TZ=UTC TZ=UTC", "cron_tz=Asia/Tokyo @Daily", "*/5 1-3 * JAN ?", "@every 1ms", ", * * * *", "0 , * * *"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		spec, err := Parse(text, time.UTC)
		if err != nil {
			return
		}
		if again, err := Parse(spec.String(), time.UTC); err != nil || again.String() != spec.String() {
			t.Errorf("%q became %q, and then %q, %v", text, spec, again, err)
		}
		if now := time.Unix(1.8e9, 0); !spec.Next(now).After(now) {
			t.Errorf("%q: the tick after %v is %v", text, now, spec.Next(now))
		}
	})
}
