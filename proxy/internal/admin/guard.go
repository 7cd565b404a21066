package admin

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
)

// A guard decides who may read what, on one listener.
type guard struct {
	loopback bool
	token    *tokenFile
}

// status lets in a local request on loopback, and any that has the token.
func (g guard) status(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if g.loopback && isLocalHost(r.Host) || g.checkToken(w, r) {
			next.ServeHTTP(w, r)
		}
	})
}

// metrics is open beyond loopback, where it was put to be scraped.
// On loopback it is as private as the status, since it names every node.
func (g guard) metrics(next http.Handler) http.Handler {
	if g.loopback {
		return g.status(next)
	}
	return next
}

// checkToken reports whether r has the token. If not, it has answered r.
func (g guard) checkToken(w http.ResponseWriter, r *http.Request) bool {
	token, err := g.token.read()
	switch {
	case errors.Is(err, errNoToken) && g.loopback:
		http.Error(w, "on loopback, the admin address answers only to localhost or an IP address\n"+
			"  fix: use one of those in the URL, or set admin.token_file and send the token", http.StatusForbidden)
	case errors.Is(err, errNoToken):
		http.Error(w, "beyond loopback, the status is shown only with a token\n"+
			"  fix: set admin.token_file, or run \"drover status\" on the machine itself", http.StatusForbidden)
	case err != nil:
		http.Error(w, "the admin token cannot be read\n  fix: see drover's log for the cause", http.StatusServiceUnavailable)
	case !sameSecret(presentedToken(r), token):
		w.Header().Set("WWW-Authenticate", `Basic realm="drover", charset="UTF-8"`)
		http.Error(w, "the token is missing or wrong\n"+
			"  fix: send \"Authorization: Bearer TOKEN\", or give it as the password, with any user name", http.StatusUnauthorized)
	default:
		return true
	}
	return false
}

// presentedToken takes a Basic password too, since that is what a browser can ask its user for.
func presentedToken(r *http.Request) string {
	if _, password, ok := r.BasicAuth(); ok {
		return strings.TrimSpace(password)
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "Bearer") {
		return strings.TrimSpace(token)
	}
	return ""
}

// sameSecret compares digests, so that its time gives away neither content nor length.
func sameSecret(a, b string) bool {
	x, y := sha256.Sum256([]byte(a)), sha256.Sum256([]byte(b))
	return subtle.ConstantTimeCompare(x[:], y[:]) == 1
}

func isLoopback(addr net.Addr) bool {
	tcp, ok := addr.(*net.TCPAddr)
	return ok && tcp.IP.IsLoopback()
}

// isLocalHost reports whether host is one that no outside DNS server controls. A web page can
// point its own name at 127.0.0.1 and then read from it (DNS rebinding), but it sends that name.
func isLocalHost(host string) bool {
	name := strings.ToLower(strings.TrimSuffix((&url.URL{Host: host}).Hostname(), "."))
	_, err := netip.ParseAddr(name)
	return err == nil || name == "localhost" || name == "" // no browser leaves out Host
}
