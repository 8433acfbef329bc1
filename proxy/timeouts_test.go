package proxy

import (
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"
)

// timeout returns a literal such as "5s", or reads a constant such as "resolver.lookupTimeout" from its source.
func timeout(t *testing.T, name string) time.Duration {
	if d, err := time.ParseDuration(name); err == nil {
		return d
	}
	dir, name, _ := strings.Cut(name, ".")
	units := strings.NewReplacer("time.Millisecond", "1e6", "time.Second", "1e9", "time.Minute", "6e10")
	paths, _ := filepath.Glob("../" + dir + "/*.go")
	for _, path := range paths {
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, 0)
		if err != nil {
			t.Fatal(err)
		}
		for node := range ast.Preorder(file) {
			if spec, ok := node.(*ast.ValueSpec); ok && spec.Names[0].Name == name && len(spec.Values) == 1 {
				result, err := types.Eval(token.NewFileSet(), nil, token.NoPos, units.Replace(types.ExprString(spec.Values[0])))
				if err != nil {
					t.Fatalf("%s.%s: %v", dir, name, err)
				}
				nanoseconds, _ := constant.Float64Val(result.Value)
				return time.Duration(nanoseconds)
			}
		}
	}
	t.Fatalf("%s has no constant %s", dir, name)
	return 0
}

// These live in packages that know nothing of each other.
func TestTimeoutsAreInOrder(t *testing.T) {
	const (
		agentDial = "5s" // fixed in every agent
		agent     = "internal/tunnel/server.AgentTimeout"
		lookup    = "resolver.lookupTimeout"
		dial      = "internal/core/dialer.dialTimeout"
		stall     = "proxy.defaultTimeout"
		wire      = "internal/base/mux."
	)
	for _, c := range []struct{ shorter, longer, orElse string }{
		{agentDial, "internal/tunnel/agents.dialLimit", "a dial that the agent will yet fail is presumed to have succeeded"},
		{agentDial, "internal/base/dial.leadLimit", "a silent target's first stream is counted as lost"},
		{agentDial, agent, "a silent target is taken for a frozen agent"},
		{agentDial, "internal/core/relay.awaitDial", "a client's last bytes are dropped before their dial has ended"},
		{wire + "heartbeat", wire + "minPatience", "a transport is overdue before it has been asked"},
		{wire + "helloTimeout", wire + "attemptTimeout", "a gateway that does not answer is blamed on the way to it"},
		{wire + "attemptTimeout", wire + "MaxPause", "a session gives up before one attempt to resume has"},
		{"internal/app/gateway.dialTimeout", dial, "a silent target is blamed on the gateway"},
		{"internal/core/gateway.firstWait", dial, "a stream that waits for a session has no time left to go without"},
		{agent, lookup, "a frozen agent is blamed on DNS"},
		{lookup, dial, "a silent DNS server is blamed on the target"},
		{"internal/base/dial.minPatience", "resolver.hedgeAfter", "a frozen agent makes a lookup leave a sound DNS server"},
		{"resolver.keptPatience", "resolver.hedgeAfter", "so does a kept connection through one"},
		{"resolver.idleTimeout", "8s", "CoreDNS closes a kept connection first"},
		{stall, "internal/tunnel/grpcmode.closeTimeout", "the server forgets a stream that its agent still speaks of"},
		{stall, "internal/tunnel/server.LinkTimeout", "one stalled client ends the other streams' connections"},
	} {
		if shorter, longer := timeout(t, c.shorter), timeout(t, c.longer); shorter >= longer {
			t.Errorf("%s (%s) must be shorter than %s (%s), or %s", c.shorter, shorter, c.longer, longer, c.orElse)
		}
	}
}

func TestTheTableOfTimeoutsIsTrue(t *testing.T) {
	page, _ := os.ReadFile("../docs/architecture.md")
	rows := regexp.MustCompile("\\| ([\\d.]+m?s?) \\| `(\\S+)` \\|").FindAllStringSubmatch(string(page), -1)
	for _, row := range rows {
		if stated, is := timeout(t, row[1]), timeout(t, row[2]); stated != is {
			t.Errorf("%s is %s, not %s", row[2], is, stated)
		}
	}
	if len(rows) < 12 {
		t.Errorf("only %d rows were read", len(rows))
	}
}
