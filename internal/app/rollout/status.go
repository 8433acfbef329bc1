package rollout

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"
	core "k8s.io/api/core/v1"

	"github.com/kegress/kegress/internal/app/inject"
)

// planeStatus is one control plane's.
type planeStatus struct {
	Namespace string `json:"namespace"`
	Enrolled  bool   `json:"enrolled"`
	// Image and Settings are what its pods should have.
	Image    string   `json:"image"`
	Settings []string `json:"settings"`
	// Problem is one of the namespace itself, or what is being done to it.
	Problem string      `json:"problem,omitempty"`
	Pods    []podStatus `json:"pods"`

	want inject.Features
	// wrong is set if it is not as declared. One that is kept out, or was rolled back by hand, is right to have HyperShift's sidecars.
	wrong bool
	// dialsProxy is set if a pod of kube-apiserver does.
	dialsProxy, proxyReady bool
}

// The states of a pod.
const (
	current    = "current"
	stale      = "stale"
	hypershift = "hypershift"
)

// podStatus is that of one that has a sidecar, or is to get one.
type podStatus struct {
	Name  string `json:"name"`
	State string `json:"state"`
	// Image and Settings, which is a digest, are for one that runs kegress.
	Image    string `json:"image,omitempty"`
	Settings string `json:"settings,omitempty"`
	Ready    bool   `json:"ready"`
	Why      string `json:"why,omitempty"`
	Gateway  string `json:"gateway,omitempty"`
	// GatewayInUse is known only where the sidecar's log was read.
	GatewayInUse *bool `json:"gatewayInUse,omitempty"`
}

func showStatus(ctx context.Context, r *run, _ *cobra.Command, names []string) error {
	declared, err := r.readDeclared(ctx)
	if err != nil {
		return err
	}
	namespaces, err := r.namespaces(ctx, names)
	if err != nil {
		return err
	}
	var planes []*planeStatus
	if err := persist(ctx, func() (err error) {
		planes, err = r.readStatus(ctx, declared, namespaces, len(names) > 0)
		return err
	}); err != nil {
		return err
	}
	if r.problems {
		planes = slices.DeleteFunc(planes, func(p *planeStatus) bool { return !p.wrong })
	}
	if r.output == "json" {
		err = printJSON(r.out, planes)
	} else if len(planes) > 0 {
		err = printTable(r.out, planes, len(names) > 0)
	}
	if err == nil && r.problems && len(planes) > 0 {
		return fmt.Errorf("%d of %d control planes are not as declared", len(planes), len(namespaces))
	}
	return err
}

// readStatus lists all pods at once, unless the namespaces are named. It then reads their sidecars' logs too.
func (f *Fleet) readStatus(ctx context.Context, declared *Declaration, namespaces []core.Namespace, named bool) ([]*planeStatus, error) {
	var planes []*planeStatus
	var paths []string
	byName := map[string]*planeStatus{}
	for i := range namespaces {
		p := statusOf(declared, &namespaces[i])
		planes = append(planes, p)
		byName[p.Namespace] = p
		paths = append(paths, pathOf(p.Namespace, "pods"))
	}
	if !named {
		paths = []string{"/api/v1/pods"}
	}
	for _, path := range paths {
		if err := eachPage(ctx, f.api, path, "", func(page *core.PodList) {
			for i := range page.Items {
				if item := &page.Items[i]; byName[item.Namespace] != nil && lives(item) && Concerns(item) {
					f.addPod(ctx, declared, byName[item.Namespace], newPod(item), named)
				}
			}
		}); err != nil {
			return nil, err
		}
	}
	for _, p := range planes {
		if p.dialsProxy && !p.proxyReady {
			p.Problem = cmp.Or(p.Problem, proxyIsDown)
			p.wrong = true
		}
	}
	return planes, nil
}

func statusOf(declared *Declaration, namespace *core.Namespace) *planeStatus {
	p := &planeStatus{Namespace: namespace.Name, Enrolled: declared.enrols(namespace), Pods: []podStatus{}}
	var settingsErr error
	if p.want, settingsErr = declared.settings.Wanted(namespace.Name, namespace.Annotations); settingsErr != nil {
		p.want = declared.settings.All
	}
	p.Image = p.want.Image
	p.Settings = append([]string{}, p.want.Names()...)
	_, labelErr := inject.KeptOut(namespace.Labels)
	r, recordErr := readRecord(namespace)
	switch err := cmp.Or(labelErr, settingsErr, recordErr); {
	case err != nil:
		p.Problem = err.Error()
		p.wrong = true
	case r.progress != nil && r.progress.Back:
		p.Problem = "it is on its way back, or was interrupted"
		p.wrong = true
	case r.hold.keepsFrom(p.want) && !r.labelled(inject.Disabled):
		p.Problem = "held: " + r.hold.Why
		p.wrong = r.hold.Failed
	case r.hold != nil && r.labelled(inject.RolledBack):
		p.Problem = "it was rolled back, and is due again"
		p.wrong = true
	case r.progress != nil && !r.progress.SoakFrom.IsZero():
		p.Problem = "its rollout soaks"
	case r.undo != nil:
		p.Problem = "a rollout is under way here, or was interrupted"
		p.wrong = true
	}
	return p
}

func (f *Fleet) addPod(ctx context.Context, declared *Declaration, to *planeStatus, p pod, readLog bool) {
	s := podStatus{Name: p.Name, Ready: p.ready(), Settings: p.sidecars.Stamp()}
	sidecars := p.sidecarContainers()
	if p.runsKegress() && len(sidecars) > 0 {
		s.Image = sidecars[0].Image
		s.Gateway = variable(sidecars[0], "KEGRESS_GATEWAY")
	}
	to.dialsProxy = to.dialsProxy || inject.ProxyAddress(p.Pod) != ""
	to.proxyReady = to.proxyReady || p.isProxy() && p.ready()
	if s.State, s.Why = judge(declared, to, p, s.Image); s.State == "" {
		return
	}
	if p.stuckOnKegress() {
		s.Why = p.stuck().String()
	}
	if s.Gateway != "" && readLog {
		s.GatewayInUse = f.usesGateway(ctx, p.Pod, sidecars[0].Name)
	}
	to.wrong = to.wrong || s.Why != "" && (to.Enrolled || p.runsKegress())
	to.Pods = append(to.Pods, s)
}

// judge returns no state for a pod that the webhook has no business with.
func judge(declared *Declaration, plane *planeStatus, p pod, image string) (state, why string) {
	has := p.sidecars.Has(plane.want)
	switch {
	case !p.runsKegress() && has:
		return "", ""
	case !p.runsKegress() && !plane.Enrolled:
		return hypershift, "its namespace is not enrolled"
	case !p.runsKegress() && p.isAPIServer():
		return hypershift, "it was created while the Deployment " + KeptName + " was not ready"
	case !p.runsKegress():
		const missed = "it was created before its namespace was enrolled, or while the webhook did not answer"
		return hypershift, cmp.Or(whyRefused(declared, plane.want, p), missed)
	case !plane.Enrolled:
		return stale, "its namespace is no longer enrolled"
	case has:
		return current, ""
	case image != "" && !strings.HasSuffix(image, plane.want.Image):
		return stale, "its image is not " + plane.want.Image
	}
	return stale, "its settings have changed since it was created"
}

var gatewayNews = regexp.MustCompile(`new streams use the gateway|"carrier":"gateway"|the gateway cannot be used|"carrier":"konnectivity"`)

// usesGateway goes by the last record that tells. It returns nil if none does.
func (f *Fleet) usesGateway(ctx context.Context, p *core.Pod, container string) *bool {
	log, _ := f.Get().AbsPath(pathOf(p.Namespace, "pods"), p.Name, "log").SetHeader("Accept", "*/*").
		Param("container", container).Param("tailLines", "200").Param("limitBytes", fmt.Sprint(maxOutput)).DoRaw(ctx)
	news := gatewayNews.FindAllString(string(log), -1)
	if len(news) == 0 {
		return nil
	}
	return new(strings.HasSuffix(strings.TrimSuffix(news[len(news)-1], `"`), "gateway"))
}

func (p podStatus) gateway() string {
	if p.GatewayInUse == nil {
		return p.Gateway
	}
	return p.Gateway + map[bool]string{true: " (in use)", false: " (not in use)"}[*p.GatewayInUse]
}

func printJSON(out io.Writer, planes []*planeStatus) error {
	encoder := json.NewEncoder(out)
	encoder.SetIndent("", "  ")
	return encoder.Encode(planes)
}

// printTable has a row for each control plane, and one for each pod if asked.
func printTable(out io.Writer, planes []*planeStatus, withPods bool) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	row := func(cells ...string) {
		for i, cell := range cells {
			cells[i] = cmp.Or(printable(cell), "-")
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	row("NAMESPACE", "ENROLLED", "CURRENT", "STALE", "HYPERSHIFT", "IMAGE", "SETTINGS", "GATEWAY", "WHY")
	for _, p := range planes {
		count, why := map[string]int{}, p.Problem
		var images, gateways []string
		for _, pod := range p.Pods {
			count[pod.State]++
			images = append(images, pod.Image)
			gateways = append(gateways, pod.gateway())
			why = cmp.Or(why, pod.Why)
		}
		enrolled := map[bool]string{true: "yes", false: "no"}[p.Enrolled]
		row(p.Namespace, enrolled, fmt.Sprint(count[current]), fmt.Sprint(count[stale]), fmt.Sprint(count[hypershift]),
			distinct(images), strings.Join(p.Settings, ","), distinct(gateways), why)
	}
	if withPods {
		fmt.Fprintln(table)
		row("POD", "STATE", "READY", "IMAGE", "GATEWAY", "WHY")
		for _, p := range planes {
			for _, pod := range p.Pods {
				row(p.Namespace+"/"+pod.Name, pod.State, fmt.Sprint(pod.Ready), pod.Image, pod.gateway(), pod.Why)
			}
		}
	}
	return table.Flush()
}

func distinct(items []string) string {
	return strings.TrimPrefix(strings.Join(slices.Compact(slices.Sorted(slices.Values(items))), ","), ",")
}
