package explain

import "github.com/kegress/kegress/proxy"

// AddProbe adds what a probe of r's URL has found.
func (r *Report) AddProbe(found proxy.ProbeResult) {
	r.Notes = append(r.Notes, found.Notes...)
	r.Status = found.Status
	r.Fallback = found.Fallback
	r.Resumptions = found.Resumptions
	for _, s := range found.Steps {
		step := Step{Stage: string(s.Stage), Subject: s.Subject, Millis: float64(s.Took.Microseconds()) / 1000, Gateway: s.Gateway}
		if s.Err != nil {
			step.Error = s.Err.Error()
		}
		r.Steps = append(r.Steps, step)
	}
	for _, w := range found.Ways {
		way := Way{Target: w.Target, Gateway: w.Gateway, Millis: float64(w.Took.Microseconds()) / 1000}
		if w.Failure != nil {
			way.Error = w.Failure.Error()
		}
		r.Ways = append(r.Ways, way)
	}
	if c := found.Certificate; c != nil {
		r.Certificate = &Certificate{Subject: c.Subject, Issuer: c.Issuer}
		r.CertificateExpiry = c.Expiry
	}
	if e := found.Failure; e != nil {
		r.Failure = &Failure{Hop: e.Hop, Cause: e.Cause, Error: e.Error(), Check: found.Advice}
	}
}
