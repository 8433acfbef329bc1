package rollout

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/netip"
	"net/url"
	"slices"
	"time"

	"github.com/spf13/pflag"
	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/kegress/kegress/internal/app/inject"
)

// agentApp is the control plane's own Konnectivity agent, which serves OpenShift's aggregated APIs. kube-apiserver's
// proxy takes over that work, and so is placed, replicated and updated as that is.
const agentApp = "konnectivity-agent"

var proxySelector = map[string]string{"app": inject.ProxyApp}

func (p *plane) deployments() string {
	return "/apis/apps/v1/namespaces/" + p.namespace.Name + "/deployments"
}

// proxyObjects returns the Service, and the Deployment if that is called for. Without the Deployment, kube-apiserver goes
// straight to Konnectivity at once. The Service stays for as long as any pod has its address, and comes back with the same.
func (p *plane) proxyObjects(ctx context.Context, f inject.Features) ([]object, error) {
	if !f.HasProxy() && !slices.Contains(p.keptPaths(), pathOf(p.namespace.Name, "services")) {
		return nil, nil
	}
	if err := p.readPods(ctx); err != nil {
		return nil, err
	}
	spec := core.ServiceSpec{
		Selector: proxySelector,
		Ports:    []core.ServicePort{{Port: inject.ProxyPort, Protocol: core.ProtocolTCP, TargetPort: intstr.FromInt(inject.ProxyPort)}},
	}
	if len(p.dialers) > 0 {
		var present core.Service
		if err := p.get(ctx, &present, pathOf(p.namespace.Name, "services"), KeptName); err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
		// Also while it is there, since it may be deleted before it is applied.
		spec.ClusterIP = cmp.Or(present.Spec.ClusterIP, inject.ProxyAddress(p.dialers[0]))
	}
	service := newObject("v1", "Service", "services", proxySelector, spec)
	switch {
	case !f.HasProxy() && len(p.dialers) == 0:
		return nil, nil
	case !f.HasProxy():
		return []object{service}, nil
	}
	var agent apps.Deployment
	if err := p.get(ctx, &agent, p.deployments(), agentApp); apierrors.IsNotFound(err) {
		return nil, refuse("kube-apiserver: its proxy is placed like the Deployment %s, which is missing", agentApp)
	} else if err != nil {
		return nil, fmt.Errorf("kube-apiserver: %w", err)
	}
	return []object{service, newObject("apps/v1", "Deployment", "deployments", proxySelector, proxyLike(&agent, f))}, nil
}

func proxyLike(agent *apps.Deployment, f inject.Features) apps.DeploymentSpec {
	like := agent.Spec.Template.Spec
	c := f.ProxyContainer(servedBy(like))
	c.Ports = []core.ContainerPort{{Name: "proxy", ContainerPort: inject.ProxyPort}}
	labels := map[string]string{"app": inject.ProxyApp, ControlPlaneLabel: agent.Namespace}
	if f.Metrics != nil && *f.Metrics {
		c.Ports = append(c.Ports, core.ContainerPort{Name: "kegress-metrics", ContainerPort: inject.ProxyAdminPort})
		labels["kegress"] = "sidecar"
	}
	probe := func(path string) core.ProbeHandler {
		return core.ProbeHandler{HTTPGet: &core.HTTPGetAction{Path: path, Port: intstr.FromInt(inject.ProxyAdminPort)}}
	}
	// One that hangs soon gets no new connection. It is then killed, since kube-apiserver would go on using its old ones.
	c.ReadinessProbe = &core.Probe{ProbeHandler: probe("/readyz"), PeriodSeconds: 1, TimeoutSeconds: 1, FailureThreshold: 2}
	c.LivenessProbe = &core.Probe{
		ProbeHandler: probe("/healthz"), PeriodSeconds: 3, TimeoutSeconds: 3, FailureThreshold: 3, TerminationGracePeriodSeconds: new(int64(1)),
	}
	c.StartupProbe = &core.Probe{ProbeHandler: probe("/healthz"), PeriodSeconds: 1, FailureThreshold: 120}
	c.Resources.Requests = core.ResourceList{core.ResourceCPU: resource.MustParse("40m"), core.ResourceMemory: resource.MustParse("30Mi")}
	c.SecurityContext = restricted()
	c.SecurityContext.ReadOnlyRootFilesystem = new(true)
	c.TerminationMessagePolicy = core.TerminationMessageFallbackToLogsOnError
	c.VolumeMounts = []core.VolumeMount{
		{Name: "server", MountPath: "/etc/konnectivity/server"},
		{Name: "client", MountPath: "/etc/konnectivity/proxy-client"},
		{Name: "ca", MountPath: "/etc/konnectivity/proxy-ca"},
	}
	ca := &core.ConfigMapVolumeSource{LocalObjectReference: core.LocalObjectReference{Name: "konnectivity-ca-bundle"}}
	pod := core.PodSpec{
		Containers: []core.Container{c},
		Volumes: []core.Volume{
			{Name: "server", VolumeSource: core.VolumeSource{Secret: &core.SecretVolumeSource{SecretName: "konnectivity-server"}}},
			{Name: "client", VolumeSource: core.VolumeSource{Secret: &core.SecretVolumeSource{SecretName: "konnectivity-client"}}},
			{Name: "ca", VolumeSource: core.VolumeSource{ConfigMap: ca}},
		},
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		TerminationGracePeriodSeconds: new(int64(70)), // its delay and its drain

		ServiceAccountName:        like.ServiceAccountName,
		ImagePullSecrets:          like.ImagePullSecrets,
		SecurityContext:           like.SecurityContext,
		PriorityClassName:         like.PriorityClassName,
		NodeSelector:              like.NodeSelector,
		Tolerations:               like.Tolerations,
		Affinity:                  like.Affinity,
		TopologySpreadConstraints: like.TopologySpreadConstraints,
	}
	spreadItself(&pod)
	return apps.DeploymentSpec{
		Replicas:             agent.Spec.Replicas,
		Strategy:             agent.Spec.Strategy,
		MinReadySeconds:      int32(steadyFor.Seconds()),
		RevisionHistoryLimit: new(int32(2)),
		Selector:             &meta.LabelSelector{MatchLabels: proxySelector},
		Template: core.PodTemplateSpec{
			ObjectMeta: meta.ObjectMeta{Labels: labels, Annotations: map[string]string{inject.Stamp: f.ProxyStamp()}},
			Spec:       pod,
		},
	}
}

// spreadItself has the proxy's pods keep apart from each other, where the agent's do.
func spreadItself(pod *core.PodSpec) {
	own := &meta.LabelSelector{MatchLabels: proxySelector}
	for i := range pod.TopologySpreadConstraints {
		pod.TopologySpreadConstraints[i].LabelSelector = own
	}
	if pod.Affinity == nil || pod.Affinity.PodAntiAffinity == nil {
		return
	}
	apart := pod.Affinity.PodAntiAffinity
	for i := range apart.RequiredDuringSchedulingIgnoredDuringExecution {
		apart.RequiredDuringSchedulingIgnoredDuringExecution[i].LabelSelector = own
	}
	for i := range apart.PreferredDuringSchedulingIgnoredDuringExecution {
		apart.PreferredDuringSchedulingIgnoredDuringExecution[i].PodAffinityTerm.LabelSelector = own
	}
}

// servedBy returns the addresses for which the server chooses an agent. HyperShift writes IPv6 ones under "ipv4" too.
func servedBy(agent core.PodSpec) (addresses []netip.Addr) {
	for _, c := range agent.Containers {
		flags := pflag.NewFlagSet(c.Name, pflag.ContinueOnError)
		flags.SetOutput(io.Discard)
		flags.ParseErrorsAllowlist.UnknownFlags = true
		identifiers := flags.String("agent-identifiers", "", "")
		_ = flags.Parse(slices.Concat(c.Command, c.Args)) // what is not found stays with the agent
		listed, _ := url.ParseQuery(*identifiers)
		for _, text := range slices.Concat(listed["ipv4"], listed["ipv6"]) {
			if address, err := netip.ParseAddr(text); err == nil {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}

// prepareProxy changes nothing. It fails if the wanted proxy could not be made, or a node could not be tried.
func (p *plane) prepareProxy(ctx context.Context) (nodeAnswers bool, _ error) {
	objects, err := p.proxyObjects(ctx, p.want)
	if err != nil {
		return false, err
	}
	for _, o := range objects {
		if err := applying(p.api, o, o.collection(p.namespace.Name), KeptName).Param("dryRun", meta.DryRunAll).Do(ctx).Error(); err != nil {
			return false, fmt.Errorf("kube-apiserver: its proxy's %s cannot be made: %w", o.Kind, err)
		}
	}
	why, err := p.nodesBefore(ctx, p.pods)
	if err == nil && why != "" {
		p.warn(ctx, "NodeDown", "already, "+why)
	}
	return why == "", err
}

// awaitProxy brings the proxy to the pinned features, which are f. Its Deployment renews its pods. It returns no State once that is done.
func (p *plane) awaitProxy(ctx context.Context, f inject.Features) (Result, error) {
	pods := where(p.pods, pod.isProxy)
	if !f.HasProxy() && len(pods) == 0 {
		return Result{}, nil
	}
	if _, err := p.keepObjects(ctx); err != nil {
		return Result{}, err
	}
	if !f.HasProxy() {
		return p.waitFor(pods[0].Name+" has yet to be deleted", Blocked), nil
	}
	var proxy apps.Deployment
	if err := p.get(ctx, &proxy, p.deployments(), KeptName); err != nil {
		return Result{}, err
	}
	s := proxy.Status
	want := *proxy.Spec.Replicas
	done := s.ObservedGeneration == proxy.Generation && s.Replicas == want && s.UpdatedReplicas == want && s.AvailableReplicas == want
	if done && !slices.ContainsFunc(pods, func(pod pod) bool { return !pod.sidecars.Has(f) }) {
		return Result{}, nil
	}
	if unready := where(pods, func(pod pod) bool { return !pod.ready() }); len(unready) > 0 {
		return p.awaitReady(unready), nil
	}
	return p.waitFor("the Deployment "+KeptName+" is not rolled out", Blocked), nil
}

const proxyIsDown = "kube-apiserver goes straight to Konnectivity, since the Deployment " + KeptName + " has no ready pod"

// unlessProxyIsDown keeps a control plane from passing for current meanwhile. A command waits a while, since its step may just have mended that.
func (p *plane) unlessProxyIsDown(result Result) Result {
	ready := func(pod pod) bool { return pod.isProxy() && pod.ready() }
	switch {
	case result.State != Current && result.State != Blocked, result.State == Blocked && p.progress != nil:
	case !p.want.HasProxy() || len(p.dialers) == 0 || slices.ContainsFunc(p.pods, ready):
	case p.order.byHand && time.Since(p.order.Permit) < min(pullPatience, p.pace.Timeout):
		return busy(proxyIsDown)
	default:
		return Result{State: Blocked, Why: cmp.Or(result.Why, proxyIsDown)}
	}
	return result
}
