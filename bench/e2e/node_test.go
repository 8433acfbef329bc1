//go:build e2e

package e2e

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/streaming/pkg/httpstream"
	"k8s.io/streaming/pkg/httpstream/spdy"

	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/internal/app/inject"
)

var discardingLog = log.New(io.Discard, "", 0)

// The faults that the played node shows. Each is the tag of a sidecar's image, or is set for a namespace.
const (
	crashing    = "crashing"    // its sidecars exit, though the trial pod works
	flapping    = "flapping"    // they do after a second of being ready
	missing     = "missing"     // it cannot be pulled
	older       = "older"       // it lacks the flag --sniff
	mute        = "mute"        // the running sidecar refuses each login, though a probe works
	noTunnel    = "no-tunnel"   // logins work only by a fallback
	neverReady  = "never-ready" // all containers run, and the pod is not ready
	appMissing  = "app-missing" // the application's image cannot be pulled
	noProvider  = "no-provider" // the identity provider is down
	unreachable = "unreachable" // the kubelet refuses exec and port-forward
	noNodes     = "no-nodes"    // the hosted cluster has none
	nodesDown   = "nodes-down"  // they count as ready, and do not answer
	bypassed    = "bypassed"    // kube-apiserver reaches them, but not through its proxy
)

// playedNode is a full node and its kubelet, which runs nothing but trial pods. It shows the faults that a real one cannot be made to.
type playedNode struct {
	m *management
	// provider is the address of an identity provider.
	provider string

	mu     sync.Mutex
	pods   map[string]*core.Pod // by namespace/name
	faults map[string]string    // by namespace
	gone   map[string]int
	// onGone is called for each of a namespace's pods that is deleted.
	onGone map[string]func()
}

func startNode(m *management) *playedNode {
	n := &playedNode{m: m, pods: map[string]*core.Pod{}, faults: map[string]string{}, gone: map[string]int{}, onGone: map[string]func(){}}
	n.provider = m.serveTLS(m.T, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprintf(w, `{"issuer": "https://%s", "jwks_uri": "https://%[1]s/keys"}`, r.Host)
	}))
	kubelet := http.NewServeMux()
	kubelet.HandleFunc("/exec/{namespace}/{pod}/{container}", n.exec)
	kubelet.HandleFunc("/portForward/{namespace}/{pod}", n.portForward)
	_, port, _ := net.SplitHostPort(m.serveTLS(m.T, kubelet))
	m.create(m.T, "/api/v1/nodes", `{metadata: {name: played},
  status: {addresses: [{type: InternalIP, address: 127.0.0.1}], daemonEndpoints: {kubeletEndpoint: {Port: `+port+`}}}}`)
	ctx, cancel := context.WithCancel(context.Background())
	request := labtest.Must(http.NewRequestWithContext(ctx, http.MethodGet, "https://"+m.address+"/api/v1/pods?watch=true&resourceVersion=0", nil))(m)
	resp := labtest.Must(m.client.Do(request))(m)
	var wg sync.WaitGroup
	m.Cleanup(func() {
		cancel()
		wg.Wait()
	})
	wg.Go(func() {
		defer resp.Body.Close()
		for events := json.NewDecoder(resp.Body); ; {
			var event struct {
				Type   string
				Object *core.Pod
			}
			if events.Decode(&event) != nil {
				return
			}
			n.note(event.Type, event.Object)
			if event.Type == "ADDED" {
				wg.Go(func() { n.start(event.Object) })
			} else if event.Type == "MODIFIED" && event.Object.DeletionTimestamp != nil {
				wg.Go(func() { n.stop(event.Object) })
			}
		}
	})
	return n
}

func (n *playedNode) note(change string, p *core.Pod) {
	n.mu.Lock()
	n.pods[p.Namespace+"/"+p.Name] = p
	var then func()
	if change == "DELETED" && p.Labels["app"] == inject.APIServerApp {
		n.gone[p.Namespace+"/"+inject.APIServerApp]++
	} else if change == "DELETED" && p.Labels["app"] != "" && p.Labels["app"] != inject.ProxyApp {
		n.gone[p.Namespace]++
		then = n.onGone[p.Namespace]
		delete(n.onGone, p.Namespace)
	}
	n.mu.Unlock()
	if then != nil {
		then()
	}
}

func (n *playedNode) takeGone(namespace string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	defer delete(n.gone, namespace)
	return n.gone[namespace]
}

// afterFirstEviction calls do before the successor starts.
func (n *playedNode) afterFirstEviction(namespace string, do func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.onGone[namespace] = do
}

func (n *playedNode) setFault(namespace, fault string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.faults[namespace] = fault
}

func (n *playedNode) shows(p *core.Pod, fault string) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	tagged := func(c core.Container) bool { return strings.HasSuffix(c.Image, ":"+fault) }
	return n.faults[p.Namespace] == fault || slices.ContainsFunc(p.Spec.Containers, tagged)
}

func waiting(reason string) core.ContainerState {
	return core.ContainerState{Waiting: &core.ContainerStateWaiting{Reason: reason}}
}

// stop takes a moment over a pod that has a grace period.
func (n *playedNode) stop(p *core.Pod) {
	if *p.DeletionGracePeriodSeconds > 0 {
		time.Sleep(time.Second)
		_, _ = n.m.ask(http.MethodDelete, "/api/v1/namespaces/"+p.Namespace+"/pods/"+p.Name+"?gracePeriodSeconds=0", "") // it may have gone
	}
}

func (n *playedNode) start(p *core.Pod) {
	if p.Labels["app"] == inject.ProxyApp {
		_, _ = n.m.ask(http.MethodPost, "/api/v1/namespaces/"+p.Namespace+"/bindings", "{metadata: {name: "+p.Name+"}, target: {name: played}}")
	}
	switch {
	case p.Spec.PriorityClassName == "": // only a pod that can preempt gets a place
	case p.Spec.RestartPolicy == core.RestartPolicyNever:
		n.runTrial(p)
	case n.shows(p, flapping):
		n.report(p, time.Now(), "", "")
		time.Sleep(time.Second)
		n.crash(p)
	case n.shows(p, crashing):
		n.crash(p)
	case n.shows(p, appMissing):
		n.report(p, time.Time{}, "ImagePullBackOff", "")
	case n.shows(p, neverReady):
		n.report(p, time.Time{}, "", "")
	default:
		n.report(p, time.Now().Add(-time.Minute), "", "") // so that nobody waits to see it stay ready
	}
}

func (n *playedNode) crash(p *core.Pod) { n.report(p, time.Time{}, "", "CrashLoopBackOff") }

// report gives the application and the sidecars a reason to wait, or none.
func (n *playedNode) report(p *core.Pod, readySince time.Time, app, sidecars string) {
	ready := core.PodCondition{Type: core.PodReady, Status: core.ConditionTrue, LastTransitionTime: meta.NewTime(readySince)}
	if readySince.IsZero() {
		ready.Status = core.ConditionFalse
	}
	status := core.PodStatus{Phase: core.PodRunning, Conditions: []core.PodCondition{ready}, PodIP: addressOf(p)}
	for _, c := range p.Spec.Containers {
		state := core.ContainerState{Running: new(core.ContainerStateRunning)}
		if reason := map[bool]string{true: app, false: sidecars}[c.Name == "app"]; reason != "" {
			state = waiting(reason)
		}
		status.ContainerStatuses = append(status.ContainerStatuses, core.ContainerStatus{Name: c.Name, State: state})
	}
	n.setStatus(p, status)
}

func (n *playedNode) setStatus(p *core.Pod, status core.PodStatus) {
	patch, _ := json.Marshal(map[string]core.PodStatus{"status": status})
	_, _ = n.m.ask(http.MethodPatch, "/api/v1/namespaces/"+p.Namespace+"/pods/"+p.Name+"/status", string(patch)) // it may have gone
}

// runTrial runs each container's command with the real kegress, after any init containers.
func (n *playedNode) runTrial(p *core.Pod) {
	status := core.PodStatus{Phase: core.PodPending}
	for _, c := range p.Spec.Containers {
		status.ContainerStatuses = append(status.ContainerStatuses, core.ContainerStatus{Name: c.Name, State: waiting("PodInitializing")})
	}
	if len(p.Spec.InitContainers) > 0 {
		n.setStatus(p, status)
		time.Sleep(2 * time.Second)
	}
	for i, c := range p.Spec.Containers {
		args := slices.Concat(c.Command[1:], c.Args)
		if n.shows(p, older) {
			args = strings.Fields(strings.ReplaceAll(strings.Join(args, " "), "--sniff", "--sniff-is-newer"))
		}
		cmd := exec.Command(n.m.kegress, args...)
		cmd.Env = []string{}
		for _, v := range c.Env {
			cmd.Env = append(cmd.Env, v.Name+"="+v.Value)
		}
		out, _ := cmd.CombinedOutput()
		ended := &core.ContainerStateTerminated{ExitCode: int32(cmd.ProcessState.ExitCode()), Reason: "Ended", Message: string(out)}
		status.ContainerStatuses[i].State = core.ContainerState{Terminated: ended}
		if n.shows(p, missing) {
			status.ContainerStatuses[i].State = waiting("ErrImagePull")
		}
	}
	n.setStatus(p, status)
}

// accept upgrades a request for a pod, and calls serve with each stream until the client leaves.
func (n *playedNode) accept(w http.ResponseWriter, r *http.Request, protocol string, serve func(*core.Pod, httpstream.Stream)) {
	n.mu.Lock()
	p := n.pods[r.PathValue("namespace")+"/"+r.PathValue("pod")]
	n.mu.Unlock()
	if p == nil || n.shows(p, unreachable) {
		http.Error(w, "the kubelet is out of order", http.StatusBadGateway)
		return
	}
	if _, err := httpstream.Handshake(r, w, []string{protocol}); err != nil {
		return
	}
	conn := spdy.NewResponseUpgrader().UpgradeResponse(w, r, func(stream httpstream.Stream, replied <-chan struct{}) error {
		go func() {
			<-replied
			serve(p, stream)
			_ = stream.Close()
		}()
		return nil
	})
	if conn != nil {
		<-conn.CloseChan()
	}
}

// exec answers as "kegress explain --probe --output=json" does.
func (n *playedNode) exec(w http.ResponseWriter, r *http.Request) {
	n.accept(w, r, "v4.channel.k8s.io", func(p *core.Pod, stream httpstream.Stream) {
		const failure = `[{"failure": {"hop": %q, "cause": %q, "error": "%[1]s: %[2]s"}}]`
		switch command := r.URL.Query()["command"]; {
		case stream.Headers().Get(core.StreamType) != core.StreamTypeStdout:
		case n.shows(p, noProvider), strings.HasPrefix(command[len(command)-1], "ldap"):
			fmt.Fprintf(stream, failure, "target", "refused")
		case n.shows(p, noTunnel) && slices.Contains(command, "--resolve-from-management-cluster-dns=false"):
			fmt.Fprintf(stream, failure, "konnectivity", "unreachable")
		default:
			fmt.Fprint(stream, "[{}]")
		}
	})
}

// portForward plays the HTTPS sidecar. No directory is up, so the other has nothing to say.
func (n *playedNode) portForward(w http.ResponseWriter, r *http.Request) {
	n.accept(w, r, "portforward.k8s.io", func(p *core.Pod, stream httpstream.Stream) {
		if stream.Headers().Get(core.StreamType) != core.StreamTypeData {
			return
		}
		if port := stream.Headers().Get(core.PortHeader); port != "8092" {
			n.playAPIServerOrProxy(p, port, stream)
			return
		}
		if _, err := http.ReadRequest(bufio.NewReader(stream)); err != nil || n.shows(p, mute) || n.shows(p, noProvider) {
			fmt.Fprint(stream, "HTTP/1.1 502 Bad Gateway\r\n\r\n")
			return
		}
		far, err := net.Dial("tcp", n.provider)
		if err != nil {
			return
		}
		fmt.Fprint(stream, "HTTP/1.1 200 OK\r\n\r\n")
		go func() {
			_, _ = io.Copy(far, stream)
			_ = far.Close()
		}()
		_, _ = io.Copy(stream, far)
	})
}
