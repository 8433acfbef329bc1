package conformance

import "github.com/kegress/kegress/bench/internal/lab"

// positiveControl ends every case that has not seen a visit succeed. A failure
// proves nothing of a proxy that fails at everything, so the same process and
// front must also serve an ordinary request. Its route is for other cases to judge.
func (t *T) positiveControl() {
	if t.succeeded.Load() {
		return
	}
	const expected = "an ordinary request to work too, as the positive control"
	protocol, port := t.web()
	v := t.newVisit(protocol, t.corp(port))
	t.ok(v.Through(t.front, t.proxy.Address), expected)
	_, arrived := t.lab.Journal.Await(lab.Arrival, v.Token, patience)
	t.want(arrived, expected, "no origin saw it")
}

// worksWithAgent is the positive control of a case that ran without an agent.
func (t *T) worksWithAgent(target string) {
	protocol, _ := t.web()
	t.ok(t.tunnel.StartAgent(), "the agent to start")
	t.eventually(contractRecovery, "the same request to work with an agent", func() error { return t.try(lab.ViaTunnel, t.newVisit(protocol, target)) })
}
