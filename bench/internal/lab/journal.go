package lab

import (
	"bytes"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// Kind says which of the lab's parts saw an event.
type Kind string

// The kinds, with what an event's Subject is for each.
const (
	AgentDial  Kind = "agent dial"     // the address that the agent was asked for
	DNSQuery   Kind = "data-plane DNS" // the name
	LocalQuery Kind = "local DNS"      // the name
	APIRequest Kind = "API server"     // name.namespace
	Proxied    Kind = "proxy"          // the request's target
	Arrival    Kind = "origin"         // the client's token
	Departure  Kind = "origin closed"  // the client's token
)

// Event is something that a server saw.
type Event struct {
	Kind    Kind
	Subject string
	// Way is set by origins and proxies.
	Way Way
	// Detail is a query's type, a request line, or a checksum.
	Detail string
	// Agent names the agent of an AgentDial, or in whose pod the gateway dialled,
	// or else the gateway's address. A frozen built-in agent reports its dials once it is thawed.
	Agent string
	// Peer tells one connection from another.
	Peer   string
	Host   string
	Header http.Header
}

func (e Event) String() string {
	return strings.Join(strings.Fields(fmt.Sprintf("%s: %s %s %s", e.Kind, e.Subject, e.Detail, e.Way)), " ")
}

// maxEvents bounds a lab that is left running.
const maxEvents = 100_000

// Journal is what the lab's servers saw, in order.
type Journal struct {
	off    bool
	mu     sync.Mutex
	events []Event
}

func (j *Journal) add(e Event) {
	if j.off {
		return
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.events) == maxEvents {
		j.events = slices.Delete(j.events, 0, maxEvents/2)
	}
	j.events = append(j.events, e)
}

// Find returns the events whose Subject contains text. An empty kind is any.
func (j *Journal) Find(kind Kind, text string) (found []Event) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, e := range j.events {
		if (kind == "" || e.Kind == kind) && strings.Contains(e.Subject, text) {
			found = append(found, e)
		}
	}
	return found
}

// Await returns the first event that Find would, waiting up to timeout for it.
func (j *Journal) Await(kind Kind, text string, timeout time.Duration) (Event, bool) {
	for deadline := time.Now().Add(timeout); ; time.Sleep(5 * time.Millisecond) {
		if found := j.Find(kind, text); len(found) > 0 {
			return found[0], true
		}
		if time.Now().After(deadline) {
			return Event{}, false
		}
	}
}

// dialReports turns an agent's or gateway's output, an address a line, into events.
type dialReports struct {
	journal       *Journal
	agent, detail string
	partial       []byte
}

func (r *dialReports) Write(p []byte) (int, error) {
	r.partial = append(r.partial, p...)
	for {
		line, rest, whole := bytes.Cut(r.partial, []byte("\n"))
		if !whole {
			return len(p), nil
		}
		r.journal.add(Event{Kind: AgentDial, Subject: string(line), Agent: r.agent, Detail: r.detail})
		r.partial = rest
	}
}
