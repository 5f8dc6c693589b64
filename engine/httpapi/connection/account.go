package connection

// Owner is whom a connection is counted against. Groups share the connections equally, and the members of a group
// share its part. So a key that can name any number of tenants gets no more than a key for one.
type Owner struct {
	// Group is empty only for connections that have never authenticated.
	Group, Member string
}

// An account counts what a member holds, or a group, or all of them. The table's lock guards it.
type account struct {
	name     string
	parent   *account
	children map[string]*account

	connections, requests int
	// busyChildren counts the children that have requests.
	busyChildren int
}

// child makes the account if there is none. The caller must then add to it.
func (a *account) child(name string) *account {
	if a.children == nil {
		a.children = map[string]*account{}
	}
	if a.children[name] == nil {
		a.children[name] = &account{name: name, parent: a}
	}
	return a.children[name]
}

// add changes the counts of an account and of those above it, and removes any that is left with nothing.
func (a *account) add(connections, requests int) {
	wasBusy := a.requests > 0
	a.connections += connections
	a.requests += requests
	if a.parent == nil {
		return
	}
	switch isBusy := a.requests > 0; {
	case isBusy && !wasBusy:
		a.parent.busyChildren++
	case wasBusy && !isBusy:
		a.parent.busyChildren--
	}
	if a.connections == 0 && a.requests == 0 {
		delete(a.parent.children, a.name)
	}
	a.parent.add(connections, requests)
}

// exceedsConnections reports whether a member and its group both have more than their shares of total.
func (a *account) exceedsConnections(total int) bool {
	group := a.parent
	share := total / len(group.parent.children)
	return group.connections > share && a.connections > share/len(group.children)
}

// exceedsRequests is exceedsConnections for a member that has requests. Only those that have some get a share.
func (a *account) exceedsRequests(total int) bool {
	group := a.parent
	share := total / group.parent.busyChildren
	return group.requests > share && a.requests > share/group.busyChildren
}
