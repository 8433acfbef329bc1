package inject

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"
)

// Pace is when, and how fast, the controller renews pods. It is the key "rollout".
type Pace struct {
	MaxWave, MaxFailures  int
	Soak, Timeout         time.Duration
	Paused, AllowDowntime bool

	windows []window
}

// DefaultPace is for what the settings leave out.
var DefaultPace = Pace{MaxWave: 16, Soak: 10 * time.Minute, Timeout: 5 * time.Minute}

// Pace returns the one that f declares.
func (f Features) Pace() Pace {
	pace := DefaultPace
	for _, key := range f.Rollout {
		key.set(&pace)
	}
	return pace
}

// NextWindow returns now if a maintenance window is open, or if there are none.
func (p Pace) NextWindow(now time.Time) time.Time {
	if len(p.windows) == 0 {
		return now
	}
	var openings []time.Time
	for _, w := range p.windows {
		openings = append(openings, w.next(now))
	}
	return slices.MinFunc(openings, time.Time.Compare)
}

// paceKeys are those that were given. A later one wins.
type paceKeys []paceKey

type paceKey struct {
	name string
	set  func(*Pace)
}

// fleetWide keys are about all control planes together.
var fleetWide = []string{"max-wave", "max-failures"}

func (keys paceKeys) checkForNamespace() error {
	for _, key := range keys {
		if slices.Contains(fleetWide, key.name) {
			return fmt.Errorf("rollout: %s is for the whole fleet, and not for one namespace", key.name)
		}
	}
	return nil
}

// UnmarshalYAML refuses a key without a value, since "paused:" must not pass for false.
func (keys *paceKeys) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind != yaml.MappingNode {
		return fmt.Errorf("line %d: rollout must have keys with values, such as {soak: 10m}", node.Line)
	}
	for pair := range slices.Chunk(node.Content, 2) {
		name, value := pair[0].Value, pair[1]
		if value.Kind == yaml.AliasNode {
			value = value.Alias
		}
		set, err := parsePaceKey(name, value)
		if slices.ContainsFunc(*keys, func(key paceKey) bool { return key.name == name }) {
			err = errors.New("it is given twice")
		}
		if err != nil {
			return fmt.Errorf("line %d: rollout: %.32s: %w", pair[0].Line, name, err)
		}
		*keys = append(*keys, paceKey{name, set})
	}
	return nil
}

func parsePaceKey(name string, value *yaml.Node) (func(*Pace), error) {
	switch name {
	case "max-wave":
		n, err := parseCount(value, 1)
		return func(p *Pace) { p.MaxWave = n }, err
	case "max-failures":
		n, err := parseCount(value, 0)
		return func(p *Pace) { p.MaxFailures = n }, err
	case "soak":
		d, err := parseDuration(value, 0)
		return func(p *Pace) { p.Soak = d }, err
	case "timeout":
		d, err := parseDuration(value, time.Second)
		return func(p *Pace) { p.Timeout = d }, err
	case "paused":
		on, err := parseSwitch(value)
		return func(p *Pace) { p.Paused = p.Paused || on }, err // no namespace lifts the fleet's pause
	case "allow-downtime":
		on, err := parseSwitch(value)
		return func(p *Pace) { p.AllowDowntime = on }, err
	case "windows":
		windows, err := parseWindows(value)
		return func(p *Pace) { p.windows = windows }, err
	}
	return nil, errors.New("it is not one of windows, paused, allow-downtime, soak, timeout, " + strings.Join(fleetWide, " and "))
}

func parseCount(node *yaml.Node, least int) (int, error) {
	n, err := strconv.Atoi(node.Value)
	if err != nil || n < least {
		return 0, fmt.Errorf("write a whole number, %d or more", least)
	}
	return n, nil
}

func parseDuration(node *yaml.Node, least time.Duration) (time.Duration, error) {
	d, err := time.ParseDuration(node.Value)
	if err != nil || d < least {
		return 0, fmt.Errorf("write a time with its unit, %s or more, such as 10m", least)
	}
	return d, nil
}

func parseSwitch(node *yaml.Node) (bool, error) {
	var on *bool
	if node.Decode(&on) != nil || on == nil {
		return false, errors.New("write true or false")
	}
	return *on, nil
}

func parseWindows(node *yaml.Node) (windows []window, _ error) {
	items := node.Content
	if node.Kind != yaml.SequenceNode {
		items = []*yaml.Node{node}
	}
	for _, item := range items {
		var text string
		_ = item.Decode(&text) // what is no text is no window either
		w, err := parseWindow(text)
		if err != nil {
			return nil, fmt.Errorf(`%.64q: %w; write it as "Sat,Sun 02:00-06:00 Europe/Berlin", with the quotes`, text, err)
		}
		windows = append(windows, w)
	}
	return windows, nil
}
