package rollout

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/kegress/kegress/internal/app/inject"
)

// steadyFor is how long a new pod must stay ready, by a time in whole seconds. A sidecar has no probe, so one that exits
// at once is ready for a moment.
const steadyFor = 3 * time.Second

// pod is one that [Concerns] a step.
type pod struct {
	*core.Pod
	// sidecars is the webhook's view of it.
	sidecars *inject.Pod
}

func newPod(p *core.Pod) pod {
	text, _ := json.Marshal(p) // it was just decoded
	view, _ := inject.ParsePod(text)
	return pod{p, view}
}

func containersOf(p *core.Pod) []core.Container {
	return slices.Concat(p.Spec.InitContainers, p.Spec.Containers)
}

func statusesOf(p *core.Pod) []core.ContainerStatus {
	return slices.Concat(p.Status.InitContainerStatuses, p.Status.ContainerStatuses)
}

// Concerns reports whether a change of p can change what a step does.
func Concerns(p *core.Pod) bool {
	return slices.Contains([]string{inject.APIServerApp, inject.ProxyApp, agentApp}, p.Labels["app"]) ||
		slices.ContainsFunc(containersOf(p), func(c core.Container) bool { return inject.Concerns(c.Command, c.Args) })
}

func lives(p *core.Pod) bool { return p.DeletionTimestamp == nil && !hasEnded(p) }

func hasEnded(p *core.Pod) bool {
	return p.Status.Phase == core.PodSucceeded || p.Status.Phase == core.PodFailed
}

func variable(c core.Container, name string) (value string) {
	for _, v := range c.Env {
		if v.Name == name {
			value = v.Value
		}
	}
	return value
}

func (p pod) runsKegress() bool { return p.sidecars.Stamp() != "" }

func (p pod) isAPIServer() bool { return p.sidecars.IsAPIServer() }

func (p pod) isProxy() bool { return p.sidecars.IsProxy() }

func (p pod) sidecarContainers() []core.Container {
	return slices.DeleteFunc(containersOf(p.Pod), func(c core.Container) bool { return !inject.IsSidecar(c.Name, c.Command, c.Args) })
}

func (p pod) isSidecar(container string) bool {
	return slices.ContainsFunc(p.sidecarContainers(), func(c core.Container) bool { return c.Name == container })
}

// readySince is false if p is not ready.
func (p pod) readySince() (time.Time, bool) {
	for _, c := range p.Status.Conditions {
		if c.Type == core.PodReady && c.Status == core.ConditionTrue {
			return c.LastTransitionTime.Time, true
		}
	}
	return time.Time{}, false
}

func (p pod) ready() bool {
	_, ready := p.readySince()
	return ready
}

func (p pod) readyFor(d time.Duration, now time.Time) bool {
	since, ready := p.readySince()
	return ready && now.Sub(since) >= d
}

// workload names what would replace p, whichever of a Deployment's ReplicaSets does. It is empty if nothing would.
func (p pod) workload() string {
	if owner := meta.GetControllerOf(p.Pod); owner != nil && owner.Kind != "Job" {
		return strings.TrimSuffix(owner.Name, "-"+p.Labels["pod-template-hash"])
	}
	return ""
}

// fault is why a container does not run.
type fault struct {
	container, reason, message string
}

func (f *fault) String() string {
	return fmt.Sprintf("its container %s is in %s", f.container, f.reason)
}

// ofRegistry reports whether it may pass by itself.
func (f *fault) ofRegistry() bool {
	return slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "RegistryUnavailable"}, f.reason)
}

const crashLoop = "CrashLoopBackOff"

// faultOf returns nil for a container that runs, or is on its way.
func faultOf(status core.ContainerStatus) *fault {
	waiting := status.State.Waiting
	switch {
	case waiting != nil && !slices.Contains([]string{"", "ContainerCreating", "PodInitializing"}, waiting.Reason):
		return &fault{status.Name, waiting.Reason, waiting.Message}
	case status.State.Terminated != nil && status.RestartCount > 0: // a kubelet shows this between the waits
		return &fault{container: status.Name, reason: crashLoop}
	}
	return nil
}

// stuck returns the fault of one of p's sidecars, or nil.
func (p pod) stuck() *fault {
	for _, status := range statusesOf(p.Pod) {
		if f := faultOf(status); f != nil && p.isSidecar(status.Name) {
			return f
		}
	}
	return nil
}

func (p pod) stuckOnKegress() bool { return p.runsKegress() && p.stuck() != nil }

// hasOwnTrouble reports whether p is unready for a reason that kegress has no part in: its sidecars have not been started
// yet, or another container cannot be.
func (p pod) hasOwnTrouble() bool {
	running := 0
	for _, status := range statusesOf(p.Pod) {
		if f := faultOf(status); f != nil && f.reason != crashLoop {
			return true
		}
		if status.State.Running != nil && (p.isSidecar(status.Name) || p.isAPIServer()) {
			running++
		}
	}
	return running == 0
}

// where returns those that fit, in a slice of their own.
func where(pods []pod, fits func(pod) bool) []pod {
	return slices.DeleteFunc(slices.Clone(pods), func(p pod) bool { return !fits(p) })
}
