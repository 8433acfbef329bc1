package route

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/noproxy"
)

// cloudList tells cloud APIs from everything else.
type cloudList struct{ hosts, exclude cloudPatterns }

// cloudPatterns is a NO_PROXY list plus patterns like ".elb.*.amazonaws.com",
// since a region stands in the middle of a load balancer's name.
type cloudPatterns struct {
	plain   *noproxy.List
	starred []starredPattern
}

type starredPattern struct {
	text   string
	before *noproxy.List // matches what is left of the starred label
	after  string
}

func newCloudList(hosts, exclude []string) (c cloudList, err error) {
	if c.hosts, err = parseCloudPatterns(hosts); err != nil {
		return c, fmt.Errorf("cloud API hosts: %w", err)
	}
	if c.exclude, err = parseCloudPatterns(exclude); err != nil {
		return c, fmt.Errorf("cloud API exclusions: %w", err)
	}
	return c, nil
}

func parseCloudPatterns(patterns []string) (cloudPatterns, error) {
	var p cloudPatterns
	var plain []string
	for text := range strings.FieldsFuncSeq(strings.Join(patterns, ","), func(r rune) bool { return r == ',' || r == '|' }) {
		before, after, starred := strings.Cut(text, ".*.")
		list, warnings := noproxy.ParsePatterns(before)
		name, _, _ := target.ParseHost(after)
		if starred && len(warnings) == 0 && name != "" {
			p.starred = append(p.starred, starredPattern{text, list, "." + name})
		} else {
			plain = append(plain, text)
		}
	}
	var err error
	p.plain, err = ParsePatterns(plain...)
	return p, err
}

func (p cloudPatterns) match(t target.Target) (string, bool) {
	for _, s := range p.starred {
		rest, ok := strings.CutSuffix(t.Host, s.after)
		if dot := strings.LastIndexByte(rest, '.'); ok && dot > 0 {
			if _, ok := s.before.Match(rest[:dot], t.Port); ok {
				return s.text, true
			}
		}
	}
	return p.plain.Match(t.Host, t.Port)
}

func (c cloudList) match(t target.Target) (string, bool) {
	entry, ok := c.hosts.match(t)
	if !ok {
		return "", false
	}
	_, excluded := c.exclude.match(t)
	return entry, !excluded
}

// AWS and Azure name their customers' machines in the domains of their own APIs, and give those names private
// addresses. Each new service adds a form, so it is the APIs that are known by their shape.
var (
	sharedDomain = regexp.MustCompile(`\.(amazonaws\.(com|com\.cn|eu)|api\.aws(\.ic\.gov|\.hci\.ic\.gov|\.scloud)?|api\.amazonwebservices\.(com\.cn|eu)|(c2s|(csp\.)?hci)\.ic\.gov|` +
		`sc2s\.sgov\.gov|(cloud|api\.cloud-aws)\.adc-e\.uk|azure\.com|usgovcloudapi\.net|chinacloudapi\.cn)$`)
	// What stands before that domain.
	apiShape = regexp.MustCompile(`^(` + strings.Join([]string{
		`((api|data|portal|runtime|streams|oidc)\.)?[^.]+(\.dualstack)?\.[a-z]{2,4}(-[a-z]+)+-\d+`, // SERVICE.REGION
		`[^.]+(\.(us-gov|global))?|management\.core`,                                               // a service without a region
		`(.+\.)?s3(-[^.]+)?(\.dualstack)?(\.[^.]+\d)?`,                                             // buckets, which are at S3's own addresses
		`\d+\.dkr[.-]ecr(-fips)?\.[^.]+\d`,                                                         // and so for registries, storage accounts and vaults
		`[^.]+\.((blob|dfs|file|queue|table)\.core|vault|managedhsm|management)`,
	}, "|") + `)$`)
)

// ownable reports whether a cloud's customer may have chosen where host leads.
func ownable(host string) bool {
	at := sharedDomain.FindStringIndex(host)
	return at != nil && !apiShape.MatchString(host[:at[0]])
}
