/* What a connection's tokens allow, and what their expiry takes away. */
#include "broker/address.h"
#include "broker/links.h"

#include <stdlib.h>

/* The rights from one token. A connection has at most one grant for each of an entity's two
 * addresses, and one for the namespace. */
typedef struct grant {
    broker_conn *conn;
    char *path;
    unsigned rights;
    tg_timer expiry;
    tg_list in_conn;
} grant;

static void grant_free(grant *self)
{
    tg_timer_cancel(self->conn->broker->sched, &self->expiry);
    tg_list_remove(&self->in_conn);
    free(self->path);
    free(self);
}

static bool covers(const grant *self, const broker_link *link)
{
    tg_bytes scope = tg_bytes_of(self->path);
    tg_bytes address = tg_bytes_of(link->entity->address);
    if (broker_strip_suffix(&scope, BROKER_MANAGEMENT_SUFFIX))
        return link->management && broker_same_name(scope, address);
    return broker_path_covers(scope, address);
}

static unsigned rights_of(const broker_link *link)
{
    unsigned rights = link->conn->rights;
    TG_LIST_EACH (node, &link->conn->grants) {
        const grant *each = TG_CONTAINER_OF(node, grant, in_conn);
        if (covers(each, link))
            rights |= each->rights;
    }
    return rights;
}

bool broker_access_check(const broker_link *link, unsigned rights, broker_refusal *refusal)
{
    static const char *const claims[] = {
        [BROKER_LISTEN] = "Listen", [BROKER_SEND] = "Send", [BROKER_MANAGE] = "Listen,Send"};
    return (rights_of(link) & rights) != 0 ||
           broker_refuse(link->conn->broker, refusal, "amqp:unauthorized-access",
                         "Unauthorized access. '%s' claim(s) are required to perform this "
                         "operation. Resource: '%s%s'.",
                         claims[rights], link->entity->address,
                         link->management ? BROKER_MANAGEMENT_SUFFIX : "");
}

static void expire(tg_timer *timer)
{
    grant *self = TG_CONTAINER_OF(timer, grant, expiry);
    broker_conn *conn = self->conn;
    grant_free(self);
    TG_LIST_EACH (node, &conn->links) {
        broker_link *link = TG_CONTAINER_OF(node, broker_link, in_conn);
        if (!link->entity || (rights_of(link) & link->rights) != 0)
            continue;
        broker_refusal refusal;
        broker_refuse(conn->broker, &refusal, "amqp:unauthorized-access",
                      "ExpiredToken: The token for '%s' is expired.", link->entity->address);
        broker_link_close(link, &refusal);
    }
}

void broker_access_grant(broker_conn *conn, tg_bytes path, const broker_claims *claims)
{
    TG_LIST_EACH (node, &conn->grants) {
        grant *earlier = TG_CONTAINER_OF(node, grant, in_conn);
        if (broker_same_name(tg_bytes_of(earlier->path), path))
            grant_free(earlier);
    }
    grant *self = TG_NEW(grant);
    *self = (grant){
        .conn = conn, .path = tg_bytes_dup(path), .rights = claims->rights, .expiry.fire = expire};
    tg_list_append(&conn->grants, &self->in_conn);
    conn->tokens_unused++;
    broker_timer_at_ms(conn->broker, &self->expiry, claims->expires_ms);
    tg_timer_cancel(conn->broker->sched, &conn->token_deadline);
}

void broker_access_fini(broker_conn *conn)
{
    TG_LIST_EACH (node, &conn->grants)
        grant_free(TG_CONTAINER_OF(node, grant, in_conn));
}
