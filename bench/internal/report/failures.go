package report

import (
	"regexp"
	"slices"

	"github.com/kegress/kegress/bench/internal/conformance"
)

// repeatedFailure is one line of the page, which opens to each time it happened.
type repeatedFailure struct {
	Contender, What string
	Times           []string
}

var (
	// loadFailure takes apart "sparse, tunnel, round 3 of 3: bare (http-connect): EOF".
	loadFailure = regexp.MustCompile(`(?s)^[^:]*, round \d+ of \d+: (.*?) \((?:http-connect|grpc)\): (.*)`)
	// ephemeralPort differs each time that one error recurs.
	ephemeralPort = regexp.MustCompile(`(\.\d+):\d{5}\b`)
)

// foldFailures joins a contender's failed cases that have one reason, whatever
// their front and mode, and its dropped turns that have one error.
func foldFailures(reports []*Report) (folded []repeatedFailure) {
	add := func(contender, what, detail string) {
		i := slices.IndexFunc(folded, func(f repeatedFailure) bool { return f.Contender == contender && f.What == what })
		if i < 0 {
			i, folded = len(folded), append(folded, repeatedFailure{Contender: contender, What: what})
		}
		folded[i].Times = append(folded[i].Times, detail)
	}
	for _, r := range reports {
		for _, run := range r.Conformance {
			for _, c := range run.Results {
				if c.Status == conformance.Failed {
					add(run.Subject, "fails “"+c.Reason+"”", c.ID+", "+run.Mode+onVersions(run.Konnectivity)+": expected "+c.Expected+"; observed "+c.Observed)
				}
			}
		}
		if r.Load == nil {
			continue
		}
		for _, failure := range r.Load.Failures {
			if parts := loadFailure.FindStringSubmatch(failure); parts != nil {
				add(parts[1], "under load: "+ephemeralPort.ReplaceAllString(parts[2], "$1"), failure)
			} else {
				add("", failure, failure)
			}
		}
	}
	return folded
}
