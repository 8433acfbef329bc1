package route

import (
	"cmp"

	"github.com/kegress/kegress/internal/base/sniff"
	"github.com/kegress/kegress/internal/base/target"
)

func classesByPort(config Config) map[uint16]Class {
	classes := map[uint16]Class{}
	list := func(class Class, ports []uint16) {
		for _, port := range ports {
			classes[port] = class
		}
	}
	// Later lists win, so that a port in two is never proxied as HTTP by mistake.
	list(HTTP, config.HTTPPorts)
	list(HTTPS, config.HTTPSPorts)
	list(LDAP, config.LDAPPorts)
	return classes
}

// Classify tells a stream's class from its port, and from whether it was asked for by CONNECT.
func (t *Table) Classify(port uint16, connect bool) Class {
	class := t.classes[port]
	if connect && class != LDAP {
		return HTTPS
	}
	return cmp.Or(class, Other)
}

// Sniffs reports whether a stream's first bytes are to classify it: sniffing is
// on, no list names its port, and the class could change its way.
func (t *Table) Sniffs(to target.Target) bool {
	if !t.config.Sniff || t.classes[to.Port] != "" {
		return false
	}
	return t.Decide(to, HTTP).Proxy != nil || t.Decide(to, HTTPS).Way != t.Decide(to, Other).Way
}

// Reclassify weighs first bytes against a class that the port gave. A class
// that is stated, by a list or a scheme, yields only to LDAP.
func Reclassify(class Class, stated bool, protocol sniff.Protocol) Class {
	switch {
	case protocol == sniff.LDAP:
		return LDAP
	case stated, protocol == sniff.TLS:
		return class
	case protocol == sniff.HTTP:
		return HTTP
	case protocol == sniff.HTTPS:
		return HTTPS
	}
	return Other
}
