package inject

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	_ "time/tzdata" // the image has no files of time zones
)

// window is a weekly time for maintenance.
type window struct {
	// days are those on which it opens. It may close on the next.
	days [7]bool
	// opens and closes are minutes after that day's midnight, by the zone's clocks.
	opens, closes int
	zone          *time.Location
}

const minutesADay = 24 * 60

var windowForm = regexp.MustCompile(`^\s*(?:([A-Za-z, -]+?)\s+)?(\d?\d):([0-5]\d)\s*-\s*(\d?\d):([0-5]\d)(?:\s+(\S+))?\s*$`)

// parseWindow reads "[DAYS] HH:MM-HH:MM [ZONE]". Without days it is daily, and without a zone in UTC.
func parseWindow(text string) (w window, err error) {
	parts := windowForm.FindStringSubmatch(text)
	if parts == nil {
		return w, errors.New("it is not days, times and a zone")
	}
	w.opens = minutes(parts[2], parts[3])
	w.closes = minutes(parts[4], parts[5])
	if w.opens >= minutesADay || w.closes > minutesADay || w.opens == w.closes {
		return w, errors.New("it needs two different times from 00:00 to 24:00")
	}
	if w.closes < w.opens {
		w.closes += minutesADay
	}
	w.zone, err = time.LoadLocation(parts[6])
	if err != nil || w.zone == time.Local {
		return w, fmt.Errorf("%.32q is no time zone", parts[6])
	}
	w.days, err = parseDays(parts[1])
	return w, err
}

func minutes(hour, minute string) int {
	h, _ := strconv.Atoi(hour) // both are digits
	m, _ := strconv.Atoi(minute)
	return h*60 + m
}

// parseDays reads a list such as "Mon-Thu,Sat".
func parseDays(text string) (days [7]bool, _ error) {
	if text == "" {
		text = "Sun-Sat"
	}
	for item := range strings.SplitSeq(text, ",") {
		from, to, isRange := strings.Cut(item, "-")
		if !isRange {
			to = from
		}
		first, last := weekday(from), weekday(to)
		if first < 0 || last < 0 {
			return days, fmt.Errorf("%.32q is no day, or range of days", item)
		}
		for day := first; day != last; day = (day + 1) % 7 {
			days[day] = true
		}
		days[last] = true
	}
	return days, nil
}

// weekday returns -1 for what is none.
func weekday(name string) time.Weekday {
	name = strings.TrimSpace(name)
	for day := time.Sunday; day <= time.Saturday; day++ {
		if strings.EqualFold(name, day.String()) || strings.EqualFold(name, day.String()[:3]) {
			return day
		}
	}
	return -1
}

// next returns the first moment from now on at which w is open.
func (w window) next(now time.Time) time.Time {
	year, month, today := now.In(w.zone).Date()
	for day := today - 1; ; day++ {
		at := func(minute int) time.Time { return time.Date(year, month, day, 0, minute, 0, 0, w.zone) }
		switch noon := at(minutesADay / 2); {
		case !w.days[noon.Weekday()] || !now.Before(at(w.closes)):
		case now.Before(at(w.opens)):
			return at(w.opens)
		default:
			return now
		}
	}
}
