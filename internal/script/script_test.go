package script

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"
)

var update = flag.Bool("update", false, "rewrite the tables that the scripts compare with")

// script is one run of commands.
type script struct {
	*cluster
	out io.Writer
	// dir has the script's own files.
	dir string
}

type command struct {
	// usage gives the arguments. Those in brackets, and all after them, may be left out.
	usage string
	run   func(s *script, args []string) error
}

// expectations are the commands that "await" and "always" take.
var expectations = map[string]command{
	"condition": {"OBJECT TYPE=STATUS [REASON PHRASE...]", (*script).condition},
	"address":   {"SERVICE ADDRESS...", (*script).address},
	"announcer": {"ADDRESS NODE...", (*script).announcer},
	"reaches":   {"ADDRESS PORTS [POD...]", (*script).reaches},
	"present":   {"KIND NAME", func(s *script, args []string) error { _, err := s.find(args[0], args[1]); return err }},
}

// edits are the commands that need the API server.
var edits = map[string]command{
	"apply":    {"FILE-OR-KIND [NAME FIELD...]", (*script).apply},
	"service":  {"NAME [KEY=VALUE...]", (*script).service},
	"annotate": {"SERVICE KEY=VALUE...", (*script).annotate},
	"label":    {"KIND NAME KEY=VALUE...", (*script).label},
	"patch":    {"KIND NAME YAML", (*script).patch},
	"delete":   {"KIND NAME...", (*script).delete},
	"pod":      {"NAME NODE-OR-STATE...", (*script).pod},
	"add-node": {"", func(s *script, _ []string) error { s.addNode().start(); return nil }},
}

var others = map[string]command{
	"start":   {"PROGRAM...", eachProgram(program.start)},
	"sigterm": {"PROGRAM...", eachProgram(program.stop)},
	"sigkill": {"PROGRAM...", eachProgram(program.kill)},
	"freeze":  {"PROGRAM...", eachProgram(freeze)},
	"thaw":    {"PROGRAM...", eachProgram(thaw)},
	"restart": {"PROGRAM...", (*script).restart},

	"unplug":        {"NODE...", eachNode(func(n *node) { n.setUnplugged(true) })},
	"plug":          {"NODE...", eachNode(func(n *node) { n.setUnplugged(false) })},
	"crash":         {"NODE...", eachNode(crash)},
	"boot":          {"NODE...", eachNode(boot)},
	"partition":     {"NODE...", (*script).partition},
	"block-gossip":  {"NODE...", eachNode(func(n *node) { n.gossipBlocked = true })},
	"refuse-rules":  {"NODE [SERVICE]", (*script).refuseRules},
	"refuse-writes": {"KIND...", (*script).refuseWrites},
	"delay-watch":   {"PROGRAM KIND DURATION", (*script).delayWatch},
	"lose-receipts": {"", func(s *script, _ []string) error { s.losesReceipts = true; return nil }},
	"lose-requests": {"", func(s *script, _ []string) error { s.flaky = true; return nil }},
	"heal":          {"", (*script).heal},
	"host":          {"ADDRESS MAC-OR-gone", (*script).host},
	"listen":        {"NODE [PORT...]", (*script).listen},

	"sleep":  {"DURATION", (*script).pass},
	"settle": {"", func(s *script, _ []string) error { return s.settle() }},
	"await":  {"EXPECTATION...", (*script).awaitExpectation},
	"always": {"DURATION EXPECTATION...", (*script).always},
	"check":  {"", func(s *script, _ []string) error { return s.check() }},

	"show":    {"TABLE [NAME]", (*script).show},
	"get":     {"KIND NAME", (*script).get},
	"back-up": {"KIND...", (*script).backUp},
}

func (c command) call(s *script, words []string) error {
	required, _, _ := strings.Cut(c.usage, "[")
	if args := words[1:]; len(args) >= len(strings.Fields(required)) {
		return c.run(s, args)
	}
	return fmt.Errorf("usage: %s %s", words[0], c.usage)
}

// do runs one command.
func (s *script) do(words []string) error {
	var err error
	if edit, found := edits[words[0]]; found && s.api.down {
		err = errUnreachable
	} else if found {
		err = edit.call(s, words)
	} else if other, found := others[words[0]]; found {
		err = other.call(s, words)
	} else {
		err = s.expect(words)
	}
	if s.failure != nil {
		return s.failure
	}
	return err
}

// expect checks one expectation, which may start with "!".
func (s *script) expect(words []string) error {
	if words[0] == "!" && len(words) > 1 {
		return negate(s.expect(words[1:]))
	}
	if expectation, found := expectations[words[0]]; found {
		return expectation.call(s, words)
	}
	return fmt.Errorf("%q is no expectation", words[0])
}

func negate(err error) error {
	if err == nil {
		return refusal{errors.New("it is so, and should not be")}
	}
	if _, refused := errors.AsType[refusal](err); refused {
		return nil
	}
	return err
}

func (s *script) awaitExpectation(words []string) error {
	return s.await(func() error { return s.expect(words) })
}

func (s *script) always(args []string) error {
	duration, err := time.ParseDuration(args[0])
	if err == nil {
		err = s.expect(args[1:])
	}
	if err == nil {
		s.clock.advance(duration, func() bool {
			s.must(s.expect(args[1:]))
			return s.failure != nil
		})
	}
	return err
}

func (s *script) pass(args []string) error {
	duration, err := time.ParseDuration(args[0])
	if err != nil {
		return err
	}
	return s.wait(duration)
}

func (s *script) restart(names []string) error {
	return errors.Join(eachProgram(program.stop)(s, names), s.wait(retryDelay), eachProgram(program.start)(s, names))
}

func (s *script) get(args []string) error {
	o, err := s.find(args[0], args[1])
	if err != nil {
		return err
	}
	return s.printObject(o)
}

// readFile looks among the script's own files, then in testdata, and then from the top of the source tree.
func (s *script) readFile(name string) (text []byte, err error) {
	for _, dir := range []string{s.dir, "testdata", "../.."} {
		if text, err = os.ReadFile(filepath.Join(dir, name)); !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return text, err
}

type scriptKey struct{}

func TestScripts(t *testing.T) {
	params := testscript.Params{
		Dir: "testdata", UpdateScripts: *update, RequireUniqueNames: true,
		Setup: func(env *testscript.Env) error {
			env.Values[scriptKey{}] = &script{dir: env.WorkDir}
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"cluster": func(ts *testscript.TestScript, _ bool, args []string) {
				var err error
				ts.Value(scriptKey{}).(*script).cluster, err = newCluster(args, tampering{}, false)
				ts.Check(err)
			},
		},
	}
	for _, commands := range []map[string]command{expectations, edits, others} {
		for name := range commands {
			params.Cmds[name] = func(ts *testscript.TestScript, negated bool, args []string) {
				s := ts.Value(scriptKey{}).(*script)
				if s.cluster == nil {
					ts.Fatalf(`a script begins with "cluster"`)
				}
				s.out = ts.Stdout()
				err := s.do(append([]string{name}, args...))
				if negated {
					err = negate(err)
				}
				if err != nil {
					ts.Fatalf("%v\n%s", err, s.describe())
				}
			}
		}
	}
	testscript.Run(t, params)
}

// describe gives the tables that usually explain a failure, and the end of the log.
func (s *script) describe() string {
	var text strings.Builder
	s.out = &text
	fmt.Fprintf(&text, "\nThe cluster at %v:\n", s.clock.elapsed.Round(time.Millisecond))
	for _, name := range []string{"services", "loadbalancers", "speakers", "layer2", "routes", "cloud"} {
		_ = s.show([]string{name}) // These take no arguments, and so cannot fail.
	}
	lines := strings.SplitAfter(s.log.String(), "\n")
	return text.String() + strings.Join(lines[max(0, len(lines)-20):], "")
}
