package secrets

import (
	"bytes"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"os"
	"regexp"
	"slices"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// PEM is certificates or a key, in a file or in memory. It mirrors proxy.PEM.
type PEM struct {
	File  string
	Bytes []byte
}

// IsSet reports whether p is given either way.
func (p PEM) IsSet() bool { return p.File != "" || len(p.Bytes) > 0 }

func (p PEM) describe(what string) string {
	if p.File == "" {
		return what
	}
	return what + " " + p.File
}

// entry is one block of a file. encoding/pem would pass over a damaged one in silence.
type entry struct {
	line  int
	block *pem.Block // nil if it is damaged, or DER
	der   bool
}

var (
	begin = []byte("-----BEGIN ")
	// derStart begins a certificate in DER, and is in no text.
	derStart = []byte{0x30, 0x82}
	indent   = regexp.MustCompile(`(?m)^[ \t]+`)
)

// entries also finds those of files that were joined without a newline, or indented.
func (p PEM) entries(what string) (entries []entry, err error) {
	data := p.Bytes
	if p.File != "" {
		if len(data) > 0 {
			return nil, fmt.Errorf("%s is given both as a file and as bytes", what)
		}
		if data, err = os.ReadFile(p.File); err != nil {
			return nil, fmt.Errorf("%s: %w", what, err)
		}
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, fmt.Errorf("%s: %w", p.describe(what), err)
	}
	line := 1
	for i, text := range bytes.Split(bytes.ReplaceAll(data, []byte(byteOrderMark), nil), begin) {
		before := line
		line += bytes.Count(text, []byte("\n"))
		text, _, binary := bytes.Cut(text, derStart)
		if i > 0 {
			block, _ := pem.Decode(slices.Concat(begin, indent.ReplaceAll(text, nil)))
			entries = append(entries, entry{line: before, block: block})
		}
		if binary {
			entries = append(entries, entry{line: before + bytes.Count(text, []byte("\n")), der: true})
		}
	}
	return entries, nil
}

// read returns the entries that can be used, as PEM.
func (p PEM) read(what string) (data []byte, err error) {
	entries, err := p.entries(what)
	for _, e := range entries {
		if e.block != nil {
			data = append(data, pem.EncodeToMemory(e.block)...)
		}
	}
	return data, err
}

// certificates also names the entries that are none. As in crypto/x509, those do not spoil a bundle.
func (p PEM) certificates(what string) (certs []*x509.Certificate, skipped []string, err error) {
	entries, err := p.entries(what)
	for _, e := range entries {
		problem := "it is cut off, or is not Base64"
		if e.der {
			problem = "it is in DER; convert it with openssl x509 -inform der"
		} else if e.block != nil {
			cert, err := x509.ParseCertificate(e.block.Bytes)
			if err == nil {
				certs = append(certs, cert)
				continue
			}
			if problem = "it is no certificate that can be read (" + err.Error() + ")"; keyEntry.MatchString(e.block.Type) {
				continue // one file may hold both
			}
		}
		skipped = append(skipped, fmt.Sprintf("%s, line %d: this entry is left out: %s", p.describe(what), e.line, problem))
	}
	if err == nil && len(certs) == 0 && len(entries) > 0 && entries[0].der {
		err = fmt.Errorf("%s holds no PEM certificate, but DER; convert it with openssl x509 -inform der", p.describe(what))
	} else if err == nil && len(certs) == 0 {
		err = fmt.Errorf("%s holds no PEM certificate", p.describe(what))
	}
	return certs, skipped, err
}

var keyEntry = regexp.MustCompile(`PRIVATE KEY$|^EC PARAMETERS$`)

// addTo adds a bundle to pool, and returns it and when its last certificate expires.
func (p PEM) addTo(pool *x509.CertPool, what string) (data []byte, expiry time.Time, err error) {
	certs, _, err := p.certificates(what)
	for _, cert := range certs {
		pool.AddCert(cert)
		if data = append(data, cert.Raw...); cert.NotAfter.After(expiry) {
			expiry = cert.NotAfter
		}
	}
	return data, expiry, err
}

// A Role is what a file's certificates are for.
type Role int

// One valid certificate is enough for Roots. A Client's or Server's chain needs all of its own.
const (
	Roots Role = iota
	Client
	Server
)

// Warnings lists what keeps p's certificates from working now. It leaves a file that cannot be read to its loader.
func (p PEM) Warnings(what string, role Role, now time.Time) []string {
	certs, warnings, err := p.certificates(what)
	if err != nil {
		return nil
	}
	var invalid []string
	for _, cert := range certs {
		if now.After(cert.NotAfter) {
			invalid = append(invalid, fmt.Sprintf("%s expired on %s: %s", what, cert.NotAfter.Format(time.RFC3339), p.place(cert)))
		} else if now.Before(cert.NotBefore) {
			invalid = append(invalid, fmt.Sprintf("%s is not valid until %s: %s", what, cert.NotBefore.Format(time.RFC3339), p.place(cert)))
		}
	}
	if role != Roots || len(invalid) == len(certs) {
		warnings = append(warnings, invalid...)
	}
	usage, name := x509.ExtKeyUsageClientAuth, "client"
	if role == Server {
		usage, name = x509.ExtKeyUsageServerAuth, "server"
	}
	if allowed := certs[0].ExtKeyUsage; role != Roots && len(allowed) > 0 && !slices.Contains(allowed, usage) && !slices.Contains(allowed, x509.ExtKeyUsageAny) {
		warnings = append(warnings, fmt.Sprintf("%s is not for a %s: its extended key usage lacks that", p.describe(what), name))
	}
	return warnings
}

func (p PEM) place(cert *x509.Certificate) string {
	if p.File == "" {
		return fmt.Sprintf("%.100q", cert.Subject)
	}
	return fmt.Sprintf("%.100q in %s", cert.Subject, p.File)
}
