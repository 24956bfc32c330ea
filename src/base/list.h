/* An intrusive circular list, from which a node can be removed without its head. One thread at a
 * time. */
#ifndef TG_BASE_LIST_H
#define TG_BASE_LIST_H

#include "base/base.h"

/* A head needs tg_list_init(). A node that is all zeroes is in no list. */
typedef struct tg_list {
    struct tg_list *next, *prev;
} tg_list;

static inline void tg_list_init(tg_list *head)
{
    head->next = head->prev = head;
}

static inline bool tg_list_empty(const tg_list *head)
{
    return head->next == head;
}

static inline bool tg_list_linked(const tg_list *node)
{
    return node->next != NULL;
}

/* Puts `node` before `position`; before the head is the end of the list. */
static inline void tg_list_append(tg_list *position, tg_list *node)
{
    node->next = position;
    node->prev = position->prev;
    position->prev->next = node;
    position->prev = node;
}

static inline void tg_list_prepend(tg_list *head, tg_list *node)
{
    tg_list_append(head->next, node);
}

/* Does nothing to a node that is in no list. */
static inline void tg_list_remove(tg_list *node)
{
    if (!node->next)
        return;
    node->prev->next = node->next;
    node->next->prev = node->prev;
    node->next = node->prev = NULL;
}

/* Removes and returns the first node; NULL if there is none. */
static inline tg_list *tg_list_pop(tg_list *head)
{
    tg_list *first = head->next;
    if (first == head)
        return NULL;
    head->next = first->next;
    head->next->prev = head;
    first->next = first->prev = NULL;
    return first;
}

/* Moves every node of `from` to the end of `to`. */
static inline void tg_list_move_all(tg_list *to, tg_list *from)
{
    for (tg_list *node; (node = tg_list_pop(from));)
        tg_list_append(to, node);
}

/* The body may remove or free the current node, and no other. */
#define TG_LIST_EACH(node, head)                                                                   \
    for (tg_list * (node) = (head)->next, *node##_next = (node)->next; (node) != (head);           \
         (node) = node##_next, node##_next = (node)->next)

#endif
