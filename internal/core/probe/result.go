package probe

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
)

// The stages that follow a dial's.
const (
	TargetTLS trace.Stage = "target-tls"
	HTTP      trace.Stage = "http"
	OIDC      trace.Stage = "oidc"
	LDAP      trace.Stage = "ldap"
)

// Result mirrors proxy.ProbeResult, which describes the fields.
type Result struct {
	Failure     *fault.Error
	Advice      string
	Steps       []Step
	Ways        []Way
	Notes       []string
	Status      int
	Certificate *Certificate
	Fallback    bool
	Resumptions int
}

// Step mirrors proxy.ProbeStep.
type Step struct {
	Stage   trace.Stage
	Subject string
	Took    time.Duration
	Err     error
	Gateway string
}

// Certificate mirrors proxy.Certificate.
type Certificate struct {
	Subject, Issuer string
	Expiry          time.Time
}

// Malformed is the result for a URL that cannot be read.
func Malformed(err error) Result {
	var r Result
	r.fail(&finding{err: fault.New(fault.Client, fault.BadRequest, err)})
	return r
}

func (r *Result) fail(found *finding) {
	r.Failure = fault.New(found.err.Hop, found.err.Cause, printableError(found.err.Err))
	r.Advice = printable(cmp.Or(found.check, whatToCheck(found.err)))
}

func (r *Result) addStep(s trace.Step) {
	step := Step{Stage: s.Stage, Subject: printable(s.Subject), Took: s.Took, Err: printableError(s.Err)}
	if s.Gateway != nil {
		step.Subject += " by the gateway"
		step.Gateway = printable(s.Gateway.String())
		r.Resumptions = max(r.Resumptions, s.Gateway.Resumptions())
	}
	// A retry repeats steps; the first time says it all.
	if !slices.ContainsFunc(r.Steps, step.repeats) {
		r.Steps = append(r.Steps, step)
	}
}

func (s Step) repeats(seen Step) bool {
	return s.Stage == seen.Stage && s.Subject == seen.Subject && fmt.Sprint(s.Err) == fmt.Sprint(seen.Err)
}

// add takes in the result for a URL that r's has led to. where names that URL in its failure.
func (r *Result) add(next *Result, where string) {
	r.Steps = append(r.Steps, next.Steps...)
	r.Ways = append(r.Ways, next.Ways...)
	r.Fallback = r.Fallback || next.Fallback
	for _, note := range next.Notes {
		if !slices.Contains(r.Notes, note) {
			r.Notes = append(r.Notes, note)
		}
	}
	if next.Certificate != nil && (r.Certificate == nil || next.Certificate.Expiry.Before(r.Certificate.Expiry)) {
		r.Certificate = next.Certificate
	}
	if next.Failure == nil {
		return
	}
	detail := errors.New(where)
	if next.Failure.Err != nil {
		detail = fmt.Errorf("%w (%s)", next.Failure.Err, where)
	}
	r.Failure = fault.New(next.Failure.Hop, next.Failure.Cause, detail)
	r.Advice = next.Advice
}
