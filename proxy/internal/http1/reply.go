package http1

import (
	"net/http"
	"strings"
)

// A Reply is the head of a response. Its Length is what the head declares, even if no body follows.
type Reply struct {
	Head
	Status int
	Reason string
}

// HasBody reports whether a body follows a reply with this status (section 6.3).
func HasBody(method string, status int) bool {
	return method != http.MethodHead && status >= 200 && status != http.StatusNoContent && status != http.StatusNotModified
}

// ReadReply reads a head of at most limit bytes, which answers a request with this method, and moves to its body.
// The error is io.EOF if the connection ended before a reply began.
func (r *Reader) ReadReply(reply *Reply, method string, limit int) error {
	*reply = Reply{Head: Head{Fields: reply.Fields[:0]}}
	text, err := r.block(replyHead, limit)
	if err != nil {
		return err
	}
	line, rest := cutLine(text)
	if err := reply.parseLine(line); err != nil {
		return err
	}
	if err := reply.parse(rest); err != nil {
		return err
	}
	r.start += len(text)
	r.body = body{}
	if HasBody(method, reply.Status) {
		r.body = body{left: max(reply.Length, 0), length: reply.Length}
		reply.Close = reply.Close || reply.Length == UntilClose
	}
	return nil
}

func (reply *Reply) parseLine(line string) error {
	version, rest, _ := strings.Cut(line, " ")
	if err := reply.parseVersion(version); err != nil {
		return err
	}
	code, reason, _ := strings.Cut(rest, " ")
	if len(code) != 3 || code[0] == '0' || !isDigit(code[0]) || !isDigit(code[1]) || !isDigit(code[2]) || !isText(reason) {
		return malformed("the status line has no three-digit code, or has a control character")
	}
	reply.Status = int(code[0]-'0')*100 + int(code[1]-'0')*10 + int(code[2]-'0')
	reply.Reason = reason
	return nil
}
