package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"go.yaml.in/yaml/v3"
)

const maxFile = 4 << 20

// readFile sets what flags and variables have not.
func (o *Options) readFile() error {
	settings, err := readMapping(o.ConfigFile)
	if err != nil {
		return fmt.Errorf("%s: %w", o.ConfigFile, err)
	}
	// Overridden keys are still checked, on flags that nobody reads.
	scratch := New(Serve).flags
	seen := map[string]int{}
	for i := 0; i+1 < len(settings); i += 2 {
		key, value := settings[i], settings[i+1]
		origin := fmt.Sprintf("%s line %d: %s", o.ConfigFile, key.Line, key.Value)
		f := o.flags.Lookup(key.Value)
		switch {
		case len(key.Value) > maxKey || !plainKey.MatchString(key.Value):
			// Not quoted: it may be a stray piece of a proxy's URL.
			return fmt.Errorf("%s line %d: expected key: value, with a flag's name as the key", o.ConfigFile, key.Line)
		case f == nil:
			return fmt.Errorf("%s is not a setting; did you mean %s?", origin, Nearest(o.flags, key.Value))
		case f.Name == "config":
			return fmt.Errorf("%s cannot be set in the file itself", origin)
		case seen[f.Name] != 0:
			return fmt.Errorf("%s is set on line %d already", origin, seen[f.Name])
		case f.Changed:
			f = scratch.Lookup(f.Name)
		}
		seen[f.Name] = key.Line
		if left := maxExpanded; !fits(value, &left) {
			return fmt.Errorf("%s is longer than %d bytes once its aliases are spelled out", origin, maxExpanded)
		}
		if err := setNode(f, value, origin); err != nil {
			return err
		}
	}
	return nil
}

// maxExpanded bounds a value, which aliases can repeat without an end.
const maxExpanded = 2 * maxFile

// fits takes a node's length off left.
func fits(node *yaml.Node, left *int) bool {
	const aliasCost = 64 // which also bounds how deep they nest
	if node.Kind == yaml.AliasNode {
		*left -= aliasCost
		node = node.Alias
	}
	*left -= 1 + len(node.Value)
	return *left >= 0 && !slices.ContainsFunc(node.Content, func(item *yaml.Node) bool { return !fits(item, left) })
}

const maxKey = 64

var plainKey = regexp.MustCompile(`^[\w -]+$`)

// readMapping returns the file's keys and values, alternating.
func readMapping(path string) ([]*yaml.Node, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, errors.Unwrap(err)
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFile+1))
	switch {
	case err != nil:
		return nil, errors.Unwrap(err)
	case len(data) > maxFile:
		return nil, fmt.Errorf("it is larger than %d bytes", maxFile)
	case len(bytes.TrimSpace(data)) == 0:
		// Caught between truncation and writing, it would drop every rule.
		return nil, errors.New("it is empty; write {} if no settings are meant")
	}
	var settings []*yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			return settings, nil
		case err != nil:
			return nil, SyntaxError(err, data)
		}
		switch root := document.Content[0]; {
		case root.Kind == yaml.MappingNode:
			settings = append(settings, root.Content...)
		case root.Tag != "!!null":
			return nil, fmt.Errorf("line %d: expected key: value, with a space after the colon", root.Line)
		}
	}
}

var unquotedStar = regexp.MustCompile(`(?m)^[^#"']*[:\-\[,]\s*\*`)

// SyntaxError adds the usual causes to an error of a YAML parser.
func SyntaxError(err error, data []byte) error {
	text := strings.TrimPrefix(err.Error(), "yaml: ")
	switch {
	case bytes.Contains(data, []byte("```")):
		text += "; remove the ``` lines"
	case bytes.ContainsRune(data, '\u00a0'):
		text += "; the file has no-break spaces, which YAML does not take for spaces"
	case bytes.Contains(data, []byte("\n\t")):
		text += "; indent with spaces, not tabs"
	case unquotedStar.Match(data):
		text += `; a value that starts with "*" needs quotes`
	}
	return errors.New(text)
}

func setNode(f *pflag.Flag, node *yaml.Node, origin string) error {
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	isList := f.Value.Type() == "list"
	switch {
	case node.Tag == "!!null" && f.Name == "allow":
		return set(f, "", origin) // which is refused
	case node.Tag == "!!null":
		return nil // a key without a value keeps its default
	case node.Kind == yaml.ScalarNode:
		// Editors and chat programs put in no-break spaces and curly quotes.
		text := strings.TrimSpace(node.Value)
		if strings.ContainsAny(text, "“”‘’") && f.Name != "http-proxy" && f.Name != "https-proxy" {
			return fmt.Errorf("%s has curly quotes; use straight ones", origin)
		}
		return set(f, text, origin)
	case node.Kind == yaml.SequenceNode && isList:
		err := set(f, "", origin)
		for _, item := range node.Content {
			if item.Kind == yaml.SequenceNode || item.Kind == yaml.MappingNode {
				return fmt.Errorf("%s: the item on line %d must be text; put it in quotes", origin, item.Line)
			}
			if err == nil {
				err = setNode(f, item, origin)
			}
		}
		return err
	case isList:
		return fmt.Errorf("%s must be a list or a string", origin)
	}
	return fmt.Errorf("%s must be a single value", origin)
}
