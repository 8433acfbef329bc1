// Package conformance is a black-box suite for egress proxies. Each case acts
// as a client and is judged by what the lab's servers saw.
package conformance

import (
	"regexp"
	"slices"
	"strings"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/subject"
)

// Level says who requires what a case checks.
type Level string

// The levels.
const (
	// Standard is required by the RFC that the case's reason names.
	Standard Level = "standard"
	// Contract is required of any egress proxy for a hosted control plane; see docs/bench.md.
	Contract Level = "contract"
	// Choice is only kegress's choice. Another proxy may differ without failing.
	Choice Level = "choice"
)

type sharing int

const (
	shared     sharing = iota // with every case that has equal settings
	ownProcess                // it signals or measures the proxy
	ownLab                    // it breaks the lab
)

// Case is one check. Its ID never changes, and starts with its group.
type Case struct {
	ID     string
	Level  Level
	Reason string

	front    client.Front
	settings subject.Settings
	sharing  sharing
	// fleet is the shape of its own lab.
	fleet lab.TunnelOptions
	// needs are placeholders that the subject must take, besides those for settings.
	needs []string
	// localDNS is set if the proxy must resolve by the lab's management DNS.
	localDNS bool
	// kegress is set if it relies on kegress's own logs or signals.
	kegress bool
	// timed is set if it would miss its limit for want of CPU beside the others.
	timed bool
	// heavy is set if it takes much CPU from them.
	heavy bool
	// prepare runs before the proxy starts. It needs a process of its own.
	prepare func(*T)
	run     func(*T)
}

// Group returns the first part of the ID.
func (c Case) Group() string {
	group, _, _ := strings.Cut(c.ID, "/")
	return group
}

// Cases returns the cases whose ID matches run and not skip. Either may be nil.
func Cases(run, skip *regexp.Regexp) []Case {
	all := slices.Concat(routingCases(), noProxyCases(), dnsCases(), guessCases(), serviceCases(), ldapCases(), socksCases(), connectCases(),
		streamCases(), forwardCases(), upstreamCases(), cloudCases(), faultCases(), fleetCases(), limitCases(), lifecycleCases(), gatewayCases())
	return slices.DeleteFunc(all, func(c Case) bool {
		return run != nil && !run.MatchString(c.ID) || skip != nil && skip.MatchString(c.ID)
	})
}

// check starts a case on the CONNECT front with the default settings.
func check(id string, level Level, reason string, run func(*T)) Case {
	return Case{ID: id, Level: level, Reason: reason, front: client.Connect, run: run}
}

func (c Case) by(front client.Front) Case {
	c.front = front
	return c
}

func (c Case) with(settings subject.Settings) Case {
	c.settings = settings
	c.localDNS = c.localDNS || settings.CloudDirect || settings.Fallback
	return c
}

func (c Case) flags(flags string) Case {
	c.settings.Flags = flags
	return c
}

func (c Case) needing(placeholders ...string) Case {
	c.needs = slices.Concat(c.needs, placeholders)
	return c
}

func (c Case) alone(s sharing) Case {
	c.sharing = s
	return c
}

func (c Case) inFleet(shape lab.TunnelOptions) Case {
	c.fleet = shape
	return c.alone(ownLab)
}

func (c Case) after(prepare func(*T)) Case {
	c.prepare, c.sharing = prepare, max(c.sharing, ownProcess)
	return c
}

func (c Case) againstTheClock() Case {
	c.timed = true
	return c
}

func (c Case) inBulk() Case {
	c.heavy = true
	return c
}

func (c Case) ofKegress() Case {
	c.kegress = true
	return c
}

// on makes one case for each front, which ends its ID.
func (c Case) on(fronts ...client.Front) []Case {
	cases := make([]Case, len(fronts))
	for i, front := range fronts {
		cases[i] = c.by(front)
		cases[i].ID += "-" + string(front)
	}
	return cases
}

// onStreams is on for the two fronts that carry streams.
func (c Case) onStreams() []Case { return c.on(client.Connect, client.SOCKS5) }
