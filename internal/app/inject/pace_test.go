package inject

import (
	"testing"
	"time"
)

func TestWhenAWindowIsOpen(t *testing.T) {
	const layout = "Mon 2006-01-02 15:04"
	for _, c := range []struct{ windows, now, want string }{
		{"[]", "Wed 2026-03-25 12:00", "now"},
		{"02:00-06:00", "Wed 2026-03-25 02:00", "now"},
		{"02:00-06:00", "Wed 2026-03-25 06:00", "Thu 2026-03-26 02:00"},
		{"'Sat,Sun 0:00-24:00'", "Sun 2026-03-22 23:59", "now"},
		{"'saturday, SUN 0:00 - 24:00'", "Mon 2026-03-23 00:00", "Sat 2026-03-28 00:00"},
		{"Fri 22:00-04:00", "Sat 2026-03-28 03:59", "now"},
		{"Fri 22:00-04:00", "Fri 2026-03-27 03:00", "Fri 2026-03-27 22:00"},
		{"Fri-Mon 01:00-02:00", "Mon 2026-03-23 01:30", "now"},
		{"Fri-Mon 01:00-02:00", "Tue 2026-03-24 01:30", "Fri 2026-03-27 01:00"},
		{"[Sun 01:00-02:00, Thu 09:00-10:00]", "Wed 2026-03-25 12:00", "Thu 2026-03-26 09:00"},
		{"Mon 08:00-09:00 Asia/Tokyo", "Sun 2026-03-22 23:30", "now"},
		// Berlin's clocks go forward that night.
		{"Sun 05:00-06:00 Europe/Berlin", "Sat 2026-03-28 12:00", "Sun 2026-03-29 03:00"},
		{"Sun 05:00-06:00 Europe/Berlin", "Sat 2026-03-21 12:00", "Sun 2026-03-22 04:00"},
	} {
		now, err := time.Parse(layout, c.now)
		got := parse(t, "rollout:\n  windows: "+c.windows).All.Pace().NextWindow(now).UTC().Format(layout)
		if got == c.now {
			got = "now"
		}
		if err != nil || got != c.want {
			t.Errorf("%s, on %s: %s, not %s; %v", c.windows, c.now, got, c.want, err)
		}
	}
}

func TestANamespaceHasItsOwnPaceButCannotLiftAPause(t *testing.T) {
	settings := parse(t, "rollout: {paused: true, soak: 1h, max-wave: 3}\nnamespaces: {one: {rollout: {timeout: 1m, soak: 2h}}}")
	f, err := settings.Wanted("one", map[string]string{OwnSettings: "rollout: {paused: false, soak: 0s, allow-downtime: yes}"})
	if p := f.Pace(); err != nil || !p.Paused || p.Soak != 0 || p.Timeout != time.Minute || p.MaxWave != 3 || !p.AllowDowntime {
		t.Errorf("%+v, %v", p, err)
	}
}
