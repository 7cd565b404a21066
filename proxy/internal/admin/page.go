package admin

import (
	"crypto/sha256"
	_ "embed" // for the page's three files
	"encoding/base64"
	"io"
	"net/http"
	"strings"
)

var (
	//go:embed page/index.html
	pageHTML string
	//go:embed page/style.css
	pageStyle string
	//go:embed page/script.js
	pageScript string
)

// A page is the status page as one document, which needs nothing but /api/status.
type page struct {
	html   string
	policy string
}

// buildPage puts the style and the script into the document. Its policy allows those two alone,
// and forbids making markup from strings: names and reasons come from nodes, and must stay text.
func buildPage() page {
	// A browser hashes what it has parsed, with LF for the CRLF that a checkout may have.
	style, script := strings.ReplaceAll(pageStyle, "\r\n", "\n"), strings.ReplaceAll(pageScript, "\r\n", "\n")
	return page{
		html: strings.NewReplacer(
			"<style></style>", "<style>"+style+"</style>",
			"<script></script>", "<script>"+script+"</script>",
		).Replace(pageHTML),
		policy: "default-src 'none'; connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; " +
			"require-trusted-types-for 'script'; style-src " + hashSource(style) + "; script-src " + hashSource(script),
	}
}

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(text))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

func (s *Server) servePage(w http.ResponseWriter, _ *http.Request) {
	p := s.page()
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", p.policy)
	_, _ = io.WriteString(w, p.html) // it fails only if the client has left
}
