package deadline

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestAWaiterFollowsTheDeadline(t *testing.T) {
	const never = time.Hour
	for _, c := range []struct{ first, second, want time.Duration }{ // zero is none
		{0, 0, never}, {0, time.Second, time.Second}, {time.Second, 0, never},
		{time.Second, time.Minute, time.Minute}, {time.Minute, time.Second, time.Second}, {time.Minute, -1, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			var d Deadline
			start := time.Now()
			at := func(in time.Duration) time.Time {
				if in == 0 {
					return time.Time{}
				}
				return start.Add(in)
			}
			d.Set(at(c.first))
			expired := d.Expired()
			d.Set(at(c.second))
			select {
			case <-expired:
			case <-time.After(never):
			}
			if took := time.Since(start); took != c.want || !d.Time().Equal(at(c.second)) {
				t.Errorf("%v: it expired after %s", c, took)
			}
			d.Set(Past)
			if d.Set(Past); !IsClosed(d.Expired()) {
				t.Errorf("%v: the past has not expired", c)
			}
			if d.Set(time.Time{}); IsClosed(d.Expired()) {
				t.Errorf("%v: it stays expired", c)
			}
		})
	}
}
