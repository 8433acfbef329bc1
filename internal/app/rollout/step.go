package rollout

import (
	"cmp"
	"context"
	"regexp"
	"strings"
	"time"
	"unicode"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/kegress/kegress/internal/app/inject"
)

// pollEvery is how often a control plane is read while its pods are renewed.
const pollEvery = time.Second

// State is where a step has left a control plane.
type State string

// The states. Each is the reason of an Event too.
const (
	// Skipped is one that is gone, or not enrolled.
	Skipped State = "Skipped"
	Current State = "Current"
	// Due needs only a permit.
	Due State = "Due"
	// Waiting is paused, outside its windows, or needs leave for downtime.
	Waiting  State = "Waiting"
	Renewing State = "Renewing"
	Soaking  State = "Soaking"
	// Held was rolled back by hand.
	Held State = "Held"
	// Failed has trouble that began with the rollout, and so speaks against going on with others.
	Failed State = "Failed"
	// Blocked has trouble of its own, or a bad setting. The others go on.
	Blocked State = "Blocked"
	// Unknown follows a request that failed. It says nothing of kegress.
	Unknown State = "Unknown"
)

// Order is what a step may do. With the zero value it looks, and finishes a way back.
type Order struct {
	// Permit is when it was let begin a rollout and evict pods. It may not if that is zero.
	Permit time.Time

	// The rest is for a command, which needs no window and no soak.
	byHand, allowDowntime bool
	timeout               time.Duration
	// seen is the namespace's [mark] as the command found it. It overrides that hold or label, and none that comes later.
	seen string
}

// Result is what a step found.
type Result struct {
	State State
	Why   string
	// Again is when the next step is due, even if nothing changes. Zero is never.
	Again time.Duration
	// Proved is set once a rollout has ended, or soaks, in which a pod was renewed.
	Proved bool
	// Begun is set while a rollout, or a way back, is under way.
	Begun bool
	// Keeps has the kinds of the objects that the step keeps for it.
	Keeps []schema.GroupVersionKind

	// held is set if the namespace itself says so, until someone releases it.
	held bool
}

// busy is the result of a step that has got further, or waits for something that is on its way.
func busy(why string) Result { return Result{State: Renewing, Why: why, Again: pollEvery} }

// plane is one control plane, as one step has read it.
type plane struct {
	*Fleet
	record
	order     Order
	now       time.Time
	namespace *core.Namespace
	// pods, trials and dialers are nil until readPods. The last have the address of kube-apiserver's proxy, and may be stopping.
	pods            []pod
	trials, dialers []*core.Pod

	// declared is nil, and want is empty, if undeclared says why.
	declared   *Declaration
	want       inject.Features
	undeclared error
	pace       inject.Pace
}

// Step reads a control plane afresh, and takes its next step.
func (f *Fleet) Step(ctx context.Context, namespace string, order Order) Result {
	return f.with(ctx, namespace, order, (*plane).step)
}

// with reads a control plane for do, and makes a Result of any error.
func (f *Fleet) with(ctx context.Context, name string, order Order, do func(*plane, context.Context) (Result, error)) (result Result) {
	p := &plane{Fleet: f, order: order, namespace: new(core.Namespace)}
	err := f.Get().Resource("namespaces").Name(name).Do(ctx).Into(p.namespace)
	if apierrors.IsNotFound(err) || err == nil && p.namespace.DeletionTimestamp != nil {
		return Result{State: Skipped, Why: "it has been deleted"}
	}
	if err == nil {
		p.now = f.clusterTime(time.Now())
		p.readDeclared(ctx)
		result, err = do(p, ctx)
	}
	switch {
	case apierrors.HasStatusCause(err, core.NamespaceTerminatingCause):
		result = Result{State: Skipped, Why: "it has been deleted"}
	case apierrors.IsConflict(err):
		result = busy("someone else has changed it")
	case lasts(err):
		result = Result{State: Blocked, Why: err.Error(), Again: p.pace.Timeout}
	case err != nil:
		result = Result{State: Unknown, Why: err.Error()}
	}
	result.Why = printable(result.Why)
	result.Begun = p.undo != nil || p.progress != nil
	return result
}

// readDeclared leaves an error for later, since the way back must be open when the webhook is broken or gone.
func (p *plane) readDeclared(ctx context.Context) {
	p.pace = inject.DefaultPace
	p.declared, p.undeclared = p.Fleet.declared.get(ctx, p.readDeclaration)
	if p.undeclared == nil {
		want, err := p.declared.settings.Wanted(p.namespace.Name, p.namespace.Annotations)
		if err != nil {
			p.undeclared = refusal{err}
		} else {
			p.want = want
			p.pace = want.Pace()
		}
	}
	p.pace.Timeout = cmp.Or(p.order.timeout, p.pace.Timeout)
	p.pace.AllowDowntime = p.order.allowDowntime || p.pace.AllowDowntime && !p.order.byHand
}

func (p *plane) step(ctx context.Context) (result Result, err error) {
	if p.record, err = readRecord(p.namespace); err != nil {
		return result, err
	}
	if result, err = p.stepPods(ctx); err != nil || result.State == Renewing {
		return result, err
	}
	keeps, err := p.keepObjects(ctx)
	result = p.unlessProxyIsDown(result)
	result.Keeps = keeps
	return result, err
}

// stepPods has the decisions in their order. Each function that it asks returns no State if it has nothing to say.
func (p *plane) stepPods(ctx context.Context) (Result, error) {
	if p.progress != nil && p.progress.Back {
		return p.goBack(ctx)
	}
	for _, decide := range []func(context.Context) (Result, error){p.respectLabel, p.weighEvidence, p.respectHold} {
		if result, err := decide(ctx); err != nil || result.State != "" {
			return result, err
		}
	}
	if p.undeclared != nil {
		return Result{}, p.undeclared
	}
	if err := p.readPods(ctx); err != nil {
		return Result{}, err
	}
	if p.undo != nil && p.pinnedAsWanted() {
		return p.goForward(ctx)
	}
	return p.begin(ctx)
}

func (p *plane) pinnedAsWanted() bool {
	pin, _ := p.want.Pin(p.declared.Namespace)
	return is(p.RolledOut, pin)
}

func (p *plane) overridden() bool { return p.order.byHand && p.order.seen == mark(p.namespace) }

// respectLabel passes over a namespace that is not enrolled, unless a command is to enrol it, or only a hold keeps it out.
func (p *plane) respectLabel(ctx context.Context) (Result, error) {
	out, err := inject.KeptOut(p.namespace.Labels)
	switch {
	case err != nil:
		return Result{}, refusal{err}
	case p.declared == nil && !out, p.declared != nil && p.declared.enrols(p.namespace):
		return Result{}, nil
	case p.undo != nil:
		return p.abandon(ctx)
	case p.overridden(), p.labelled(inject.RolledBack) && p.hold != nil:
		return Result{}, nil
	case p.labelled(inject.RolledBack):
		return Result{State: Held, Why: "it was rolled back"}, nil
	}
	return p.skipped(), nil
}

func (p *plane) skipped() Result {
	if p.labelled(inject.Disabled) {
		return Result{State: Skipped, Why: "it has the label " + inject.Label + "=" + inject.Disabled}
	}
	return Result{State: Skipped, Why: "it is not enrolled"}
}

// abandon ends a rollout whose namespace someone has taken out. Its label and its pods stay as they are.
func (p *plane) abandon(ctx context.Context) (Result, error) {
	result := p.skipped()
	if p.overridden() && (p.progress == nil || p.progress.Began.Before(p.clusterTime(p.order.Permit))) {
		result = busy("an earlier rollout was abandoned") // and this command came after that
	}
	p.RolledOut = p.undo.RolledOut
	p.undo = nil
	p.progress = nil
	return result, p.save(ctx)
}

func (p *plane) respectHold(context.Context) (Result, error) {
	switch {
	case p.hold == nil || p.hold.Released || p.overridden():
	case p.undeclared != nil && !lasts(p.undeclared):
		return Result{}, p.undeclared
	case p.undeclared != nil || p.hold.keepsFrom(p.want):
		return p.hold.result(), nil //nolint:nilerr // settings that cannot be read release nothing
	}
	return Result{}, nil
}

// readPods lists them, once a step.
func (p *plane) readPods(ctx context.Context) error {
	if p.pods != nil {
		return nil
	}
	pods := []pod{}
	var trials, dialers []*core.Pod
	err := eachPage(ctx, p.api, pathOf(p.namespace.Name, "pods"), "", func(page *core.PodList) {
		for i := range page.Items {
			item := &page.Items[i]
			if inject.ProxyAddress(item) != "" && !hasEnded(item) {
				dialers = append(dialers, item)
			}
			if strings.HasPrefix(item.Name, trialPrefix) {
				trials = append(trials, item)
			} else if lives(item) && Concerns(item) {
				pods = append(pods, newPod(item))
			}
		}
	})
	if err != nil {
		return err
	}
	p.pods = pods
	p.trials = trials
	p.dialers = dialers
	return nil
}

// waitFor is busy until the timeout has passed since the last move, or since the permit. From then on it is in that state.
func (p *plane) waitFor(why string, then State) Result { return p.waitUpTo(p.pace.Timeout, why, then) }

func (p *plane) waitUpTo(patience time.Duration, why string, then State) Result {
	if p.now.Sub(p.progress.Moved) < patience || time.Since(p.order.Permit) < patience {
		return busy(why)
	}
	return Result{State: then, Why: "after " + patience.String() + ", " + why, Again: p.pace.Timeout}
}

func (p *plane) notify(ctx context.Context, reason, text string) {
	p.tell(ctx, p.namespace.Name, Notice{Reason: reason, Text: printable(text)})
}

func (p *plane) warn(ctx context.Context, reason, text string) {
	p.tell(ctx, p.namespace.Name, Notice{Reason: reason, Text: printable(text), Warning: true})
}

// maxText fits an Event's message.
const maxText = 1000

// userinfo also finds what stands before an image's digest.
var userinfo = regexp.MustCompile(`([\s"=](?:\w+://)?)[^\s"/:@=]+:[^\s"]*@(sha256:)?`)

// printable keeps a pod's or a tenant's text from moving the terminal's cursor, and a URL's password out of it.
func printable(text string) string {
	text = strings.Join(strings.FieldsFunc(text, func(r rune) bool { return !unicode.IsGraphic(r) }), " ")
	text = userinfo.ReplaceAllStringFunc(text, func(found string) string {
		if strings.HasSuffix(found, "@sha256:") {
			return found
		}
		return userinfo.ReplaceAllString(found, "${1}xxxxx@")
	})
	if len(text) > maxText {
		return strings.ToValidUTF8(text[:maxText], "") + "..."
	}
	return text
}
