package explain

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"nodemoat/internal/admit"
	"nodemoat/internal/confine/audit"
	"nodemoat/internal/prose"
	"nodemoat/internal/snapshot"
)

// Logged is one write from an audit log.
type Logged struct {
	write *audit.Write
	user  authenticationv1.UserInfo
	verb  string
	body  []byte
	notes []string
}

// ReadEvent finds the write with an audit ID, or with no ID the only write.
// Earlier responses in the log help to show what it changed.
func ReadEvent(ctx context.Context, source audit.Source, id string) (*Logged, error) {
	var logged *Logged
	var writes int
	var other string
	tracker := audit.NewTracker()
	summary, err := audit.Read(ctx, source, func(e *audit.Event) {
		w := tracker.Observe(e)
		switch {
		case id != "" && e.ID != id:
		case w == nil:
			other = e.Verb
		case w.Outcome != audit.Repeated:
			if writes++; writes == 1 {
				logged = loggedFrom(e, w)
			}
		case logged == nil:
			logged = loggedFrom(e, w)
		}
	})
	name := source.Paths[0]
	switch {
	case err != nil:
		return nil, err
	case logged == nil && other != "":
		return nil, fmt.Errorf("%s: admission never sees this %s request, so no admission policy applies to it", name, other)
	case logged == nil && len(summary.Faults) > 0:
		return nil, fmt.Errorf("%s: no readable event has audit ID %q\n%s", name, id, summary.Faults[0])
	case logged == nil:
		return nil, fmt.Errorf("%s: no event has audit ID %q", name, id)
	case writes > 1 && id == "":
		return nil, fmt.Errorf("%s: holds %s; pick one with --audit-id", name, prose.Count(writes, "write"))
	case writes > 1:
		return nil, fmt.Errorf("%s: %d writes have audit ID %q, which callers can choose; put the one that you mean in a file of its own", name, writes, id)
	}
	for _, fault := range summary.Faults {
		logged.notes = append(logged.notes, fault.String())
	}
	return logged, nil
}

func loggedFrom(e *audit.Event, w *audit.Write) *Logged {
	logged := &Logged{write: w, user: e.User(), verb: e.Verb}
	if e.Request.Exists() {
		logged.body = bytes.Clone(e.Request.Raw())
	}
	if e.Answered() && !e.Succeeded() && e.Message() != "" {
		logged.notes = append(logged.notes, "at the time, the server answered: "+e.Message())
	}
	return logged
}

// FromEvent builds the request of a logged write. The input's objects, if any,
// supply what the log lacks, and so does node if the log hides the caller's.
func FromEvent(s *snapshot.Snapshot, logged *Logged, node string, in Input) (*Request, error) {
	w := *logged.write
	if node != "" && node != w.Node {
		if w.Hidden&audit.HiddenCaller == 0 {
			return nil, errors.New("the event says which node the caller's token names; leave out --node")
		}
		w.Node, w.Hidden = node, w.Hidden&^audit.HiddenCaller
		if !w.IsNode() && !w.IsPod() {
			w.Hidden |= audit.HiddenOwner
		}
	}
	r := &Request{Request: w.Request(), verbs: []string{logged.verb}, write: &w, madeUp: true, notes: logged.notes}
	r.User = logged.user
	if w.Node != "" && !w.IsKubelet() {
		r.User.Extra[admit.NodeClaim] = []string{w.Node}
	}
	if err := logged.complete(&in); err != nil {
		return nil, err
	}
	if in.Old == nil && in.New == nil || w.Hidden&audit.HiddenCaller != 0 {
		return r, nil
	}
	if in.Old != nil && in.Old.GetName() != w.Name && w.Name != "" {
		return nil, fmt.Errorf("the event is about %q, and --old is %q", w.Name, in.Old.GetName())
	}
	r.Object, r.OldObject, r.madeUp = nil, nil, false
	return r, r.setObjects(s, in)
}

// complete takes from the logged body what the input does not give.
func (l *Logged) complete(in *Input) error {
	given := in.Old != nil || in.New != nil || in.Patch != nil
	switch operation := l.write.Operation; {
	case in.Patch != nil && in.New != nil:
		return errors.New("--patch takes the place of --new")
	case operation == admissionv1.Create && (in.Old != nil || in.Patch != nil):
		return errors.New("the event is a create, which takes --new alone")
	case operation == admissionv1.Create && in.New == nil && l.body != nil && !l.write.IsToken():
		return l.readBody(in)
	case operation == admissionv1.Create || !given:
	case in.Old == nil:
		return errors.New("give the object as it was before the event with --old")
	case operation != admissionv1.Update && (in.New != nil || in.Patch != nil):
		return fmt.Errorf("the event is a %s, which takes --old alone", l.verb)
	case operation != admissionv1.Update || in.New != nil || in.Patch != nil:
	case l.body == nil:
		return errors.New("the event does not hold the request's body: give --new or --patch too")
	case l.verb == "patch":
		in.Patch = l.body
	default:
		return l.readBody(in)
	}
	return nil
}

func (l *Logged) readBody(in *Input) error {
	in.New = &unstructured.Unstructured{}
	if err := in.New.UnmarshalJSON(l.body); err != nil {
		return errors.New("the event's body is not an object with an apiVersion and a kind")
	}
	in.New.SetName(cmp.Or(in.New.GetName(), l.write.Name))
	return nil
}
