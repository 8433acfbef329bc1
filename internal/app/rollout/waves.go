package rollout

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/kegress/kegress/internal/app/inject"
)

// Waves gives out the controller's permits. All that it knows comes from the results of steps, so a new leader learns it
// again by looking at each control plane. It then starts with a wave of one.
type Waves struct {
	// Wake is called for a control plane that has got a permit. It must not block, or call Waves.
	Wake func(namespace string)

	mu       sync.Mutex
	planes   map[string]*member
	declared string
	pace     inject.Pace
	// size is that of the next wave. proved is set if a pod has been renewed in this one.
	size   int
	proved bool
}

// member is what Waves knows of a control plane.
type member struct {
	last Result
	// read is set once it has been looked at under this declaration.
	read   bool
	permit time.Time
	// faults counts the steps in a row that ended in a failed request, since faultSince.
	faults     int
	faultSince time.Time
	// setback is the trouble in which its last permit ended. It gets no other before retry.
	setback  Result
	setbacks int
	retry    time.Time
}

// Declare reports whether the declaration has changed. The caller must then step each of the control planes: any may be under
// way or have failed, so no wave begins until all have been looked at. Nor does one while the declaration is nil.
func (w *Waves) Declare(d *Declaration, namespaces []string) (changed bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if d == nil {
		w.declared = ""
		return false
	}
	if d.Digest == w.declared {
		return false
	}
	w.declared = d.Digest
	w.pace = d.settings.All.Pace()
	w.size = 1
	w.proved = false
	for _, namespace := range namespaces {
		m := w.member(namespace)
		*m = member{last: m.last}
	}
	return true
}

func (w *Waves) member(namespace string) *member {
	if w.planes == nil {
		w.planes = map[string]*member{}
	}
	if w.planes[namespace] == nil {
		w.planes[namespace] = new(member)
	}
	return w.planes[namespace]
}

// Follows reports whether a control plane is enrolled, or may be.
func (w *Waves) Follows(namespace string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.planes[namespace] != nil
}

// Order returns the one for a control plane's next step.
func (w *Waves) Order(namespace string) Order {
	w.mu.Lock()
	defer w.mu.Unlock()
	return Order{Permit: w.member(namespace).permit}
}

// Note takes a step's result. It returns what now holds for the control plane, and whether that is news.
func (w *Waves) Note(namespace string, order Order, result Result) (_ Result, news bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	defer w.beginWave()
	m := w.member(namespace)
	if result.State == Unknown {
		if result = m.noteFault(result, cmp.Or(w.pace.Timeout, inject.DefaultPace.Timeout)); result.State == Unknown {
			return result, false
		}
	} else {
		m.faults = 0
	}
	if result.State == Skipped {
		delete(w.planes, namespace)
		return result, false
	}
	if order.Permit.Equal(m.permit) { // or else the step began before it had this permit
		w.proved = w.proved || result.Proved && result.State != Soaking
		result = m.note(result)
	}
	news = result.State != m.last.State || result.Why != m.last.Why
	m.last = result
	m.read = true
	return result, news
}

// noteFault tries again ever more slowly. In the end the control plane is passed over.
func (m *member) noteFault(result Result, patience time.Duration) Result {
	if m.faults == 0 {
		m.faultSince = time.Now()
	}
	m.faults++
	result.Again = retryAfter(m.faults)
	if time.Since(m.faultSince) >= patience {
		result.State = Blocked
	}
	return result
}

func (m *member) note(result Result) Result {
	switch result.State {
	case Renewing, Soaking:
		return result
	case Failed, Blocked:
		if !m.permit.IsZero() && !result.held {
			m.setbacks++
			m.setback = result
			result.Again = backOff(m.setbacks, time.Minute, 6*time.Hour)
			m.retry = time.Now().Add(result.Again)
		}
	case Due:
		if rest := time.Until(m.retry); rest > 0 {
			result = m.setback
			result.Again = rest
		}
	case Current:
		m.setbacks = 0
		m.retry = time.Time{}
	}
	m.permit = time.Time{}
	return result
}

// beginWave does so once the last has ended and soaked.
func (w *Waves) beginWave() {
	var due []string
	for namespace, m := range w.planes {
		switch {
		case !m.read, !m.permit.IsZero(), m.last.State == Soaking, m.last.State == Renewing && m.last.Begun:
			return
		case m.last.State == Due:
			due = append(due, namespace)
		}
	}
	if w.halted() {
		return
	}
	if len(due) == 0 {
		w.size = 1
	} else if w.proved {
		w.size = widen(w.size, w.pace.MaxWave)
	}
	w.proved = false
	// Those that are half way come first, and those that have had trouble last.
	rank := func(m *member) int {
		return slices.Index([]bool{m.setbacks == 0 && m.last.Begun, m.setbacks == 0, true}, true)
	}
	slices.SortFunc(due, func(a, b string) int { return cmp.Or(rank(w.planes[a])-rank(w.planes[b]), cmp.Compare(a, b)) })
	for _, namespace := range due[:min(w.size, len(due))] {
		w.planes[namespace].permit = time.Now()
		w.Wake(namespace)
	}
}

// widen is for the wave after one in which a pod was renewed.
func widen(size, most int) int { return min(2*size, most) }

// retryAfter is for a request that has failed so many times in a row.
func retryAfter(failures int) time.Duration { return backOff(failures, pollEvery/4, time.Minute) }

func (w *Waves) halted() bool { return w.declared == "" || w.count()[Failed] > w.pace.MaxFailures }

func (w *Waves) count() map[State]int {
	counts := map[State]int{}
	for _, m := range w.planes {
		counts[m.last.State]++
	}
	return counts
}

// Count returns how many control planes are in each state, and whether no wave may begin. One that has yet to be read has no state.
func (w *Waves) Count() (counts map[State]int, halted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.count(), w.halted()
}
