// Package connection shares a server's connections among its tenants.
//
// A connection belongs to the [Owner] of its last authenticated request. Until then it belongs to its source address,
// and all such connections form one group. There are no shares while connections are plentiful. When they run short,
// the [Table] takes these steps:
//
//  1. Once three quarters are in use, a reply closes its connection if its owner has more than an equal share.
//     The tenants that have requests under way share half of the connections, and further requests are refused.
//     A client loses nothing by either, and the last quarter stays free for new connections.
//  2. If all are in use even so, a new connection takes the place of one whose owner has the most. [chooseVictim]
//     has the rules.
//
// A connection passes through these layers, from the client to net/http:
//
//	lobby ─► Conn ─► TLS ─► httpConn
//
// The lobby holds it at little cost until its client has sent something whole. Conn is its entry in the table, and
// measures how long the client keeps the server waiting. httpConn follows what net/http reads from it.
package connection
