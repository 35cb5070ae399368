// Package storeurl parses the URLs of stores, which may list several hosts:
//
//	scheme://[user[:password]@]host[:port][,host[:port]...][/path][?query]
//
// Its errors never show a password.
package storeurl

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// A URL is a parsed store URL.
type URL struct {
	Scheme string        // in lower case
	User   *url.Userinfo // nil if there is none
	Hosts  []string      // each "host:port"
	Path   string        // decoded, without slashes around it
	Query  url.Values
}

// String returns the URL without its credentials and query.
func (u *URL) String() string {
	return strings.TrimSuffix(u.Scheme+"://"+strings.Join(u.Hosts, ",")+"/"+u.Path, "/")
}

var (
	schemePattern = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9+.-]{0,31}$`)
	hostPattern   = regexp.MustCompile(`^[a-zA-Z0-9._-]{1,253}$`)
	// plainPattern matches hosts and ports alone, which are safe to show.
	plainPattern = regexp.MustCompile(`^([a-zA-Z0-9._-]*(:[0-9]{1,5})?,?)*$`)
	// queryPattern matches options with plain names, which are safe to show.
	queryPattern = regexp.MustCompile(`^((\w+=[^&]*)?(&|$))*$`)
)

// NoHost is the default port of a scheme whose URLs have a file's path and no host.
const NoHost = "none"

// Parse parses raw. The keys of ports are the schemes allowed, and its values
// their default ports. Errors offer example as the form to follow.
func Parse(raw string, ports map[string]string, example string) (*URL, error) {
	u, err := parse(strings.TrimSpace(raw), ports)
	if err != nil {
		return nil, fmt.Errorf("%w: write it like %s", err, example)
	}
	return u, nil
}

func parse(raw string, ports map[string]string) (*URL, error) {
	scheme, rest, ok := strings.Cut(raw, "://")
	if !ok || !schemePattern.MatchString(scheme) {
		if plainPattern.MatchString(raw) {
			return nil, fmt.Errorf("URL %.100q has no scheme", raw)
		}
		return nil, errors.New("the URL does not begin with a scheme")
	}
	u := &URL{Scheme: strings.ToLower(scheme)}
	port, ok := ports[u.Scheme]
	if !ok {
		return nil, fmt.Errorf("the URL has the unknown scheme %q", scheme)
	}
	if at := strings.LastIndex(rest, "@"); at >= 0 {
		if u.User, ok = login(rest[:at]); !ok {
			return nil, errors.New("the URL has a user or password in which / ? # % @ or a space is not percent-encoded")
		}
		rest = rest[at+1:]
	}
	if strings.Contains(rest, "#") {
		return nil, errors.New("the URL has a # that is not percent-encoded")
	}
	rest, query, _ := strings.Cut(rest, "?")
	hosts, path, _ := strings.Cut(rest, "/")
	var err error
	if port != NoHost {
		if u.Hosts, err = hostList(hosts, port); err != nil {
			return nil, err
		}
	} else if hosts != "" || strings.Trim(path, "/") == "" {
		return nil, fmt.Errorf("a %[1]s URL has an absolute path and no host, as in %[1]s:///run/server.sock", u.Scheme)
	}
	// Errors show the path, so an option that has strayed into it must not pass.
	if strings.ContainsAny(path, "&;=") || strings.ContainsFunc(strings.TrimSpace(path), unicode.IsSpace) {
		return nil, fmt.Errorf("URL %s has & ; = or a space in its path (options begin with ?, and in a name these are percent-encoded)", u)
	}
	if u.Path, err = url.PathUnescape(strings.Trim(path, "/")); err != nil {
		return nil, fmt.Errorf("URL %s has a %% in its path that is not percent-encoded", u)
	}
	if u.Query, err = url.ParseQuery(query); err != nil || !queryPattern.MatchString(query) {
		return nil, fmt.Errorf("URL %s has a query that is not name=value&name=value, with %% & ; percent-encoded in values", u)
	}
	return u, nil
}

// login parses user[:password]. Unlike net/url, it takes every character that can
// neither end that part of a URL nor have strayed into it.
func login(s string) (*url.Userinfo, bool) {
	user, password, _ := strings.Cut(s, ":")
	user, userErr := url.PathUnescape(user)
	password, passwordErr := url.PathUnescape(password)
	return url.UserPassword(user, password),
		userErr == nil && passwordErr == nil && !strings.ContainsAny(s, "/?#") && !strings.ContainsFunc(s, unicode.IsSpace)
}

func hostList(s, defaultPort string) (hosts []string, err error) {
	for host := range strings.SplitSeq(strings.TrimRight(s, ", "), ",") {
		host, err := hostPort(strings.TrimSpace(host), defaultPort)
		if err != nil {
			return nil, err
		}
		hosts = append(hosts, host)
	}
	return hosts, nil
}

func hostPort(s, defaultPort string) (string, error) {
	if !strings.Contains(s, ":") || strings.HasSuffix(s, "]") {
		s += ":" + defaultPort
	}
	host, port, err := net.SplitHostPort(s)
	if err != nil {
		return "", errors.New("the URL has a host with too many colons or brackets (IPv6 is written [::1]:port)")
	}
	if _, err := netip.ParseAddr(host); err != nil || strings.Contains(host, "%") {
		if !hostPattern.MatchString(host) {
			return "", errors.New("the URL has a missing or invalid host name")
		}
	}
	// What stands in the port's place may be a password whose @ was forgotten.
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return "", fmt.Errorf("the port of host %q in the URL is not a number from 1 to 65535", host)
	}
	return net.JoinHostPort(strings.ToLower(host), port), nil
}
