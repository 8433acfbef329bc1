//go:build e2e

package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/labtest"
)

// issuerHost is known to Squid alone.
const (
	issuerHost = "login.public.test"
	issuer     = "https://" + issuerHost
)

// serveIssuer serves OIDC discovery, and the keys that newToken has left in dir.
func serveIssuer(dir string) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		log.Println(r.URL.Path, wayOf(r))
		w.Header().Set("Connection", "close") // Squid logs a CONNECT when it ends
		if r.URL.Path == "/.well-known/keys" {
			http.ServeFile(w, r, filepath.Join(dir, "keys.json"))
			return
		}
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"issuer":%q,"jwks_uri":"%[1]s/.well-known/keys"}`, issuer)
	}
}

// newToken signs with a new key, which the API server has to fetch.
func (w *world) newToken(t *testing.T, subject string) string {
	encode := base64.RawURLEncoding.EncodeToString
	key, id := labtest.Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t), rand.Text()
	point := labtest.Must(key.PublicKey.Bytes())(t)
	// Not by w.write, since a key may have "DIR" in it.
	keys := fmt.Appendf(nil, `{"keys":[{"kty":"EC","crv":"P-256","alg":"ES256","use":"sig","kid":%q,"x":%q,"y":%q}]}`, id, encode(point[1:33]), encode(point[33:]))
	labtest.Check(t, os.WriteFile(w.path("keys.json"), keys, 0o644))
	signed := encode(fmt.Appendf(nil, `{"alg":"ES256","kid":%q}`, id)) + "." +
		encode(fmt.Appendf(nil, `{"iss":%q,"aud":"kubernetes","sub":%q,"exp":%d}`, issuer, subject, time.Now().Add(time.Hour).Unix()))
	digest := sha256.Sum256([]byte(signed))
	r, s, err := ecdsa.Sign(rand.Reader, key, digest[:])
	labtest.Check(t, err)
	return signed + "." + encode(append(r.FillBytes(make([]byte, 32)), s.FillBytes(make([]byte, 32))...))
}
