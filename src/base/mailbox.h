/* A lock-free mailbox: any thread posts, one thread receives.
 * Mail is embedded in its sender's memory, so the box is never full and posting cannot fail. */
#ifndef TG_BASE_MAILBOX_H
#define TG_BASE_MAILBOX_H

#include "base/base.h"

#include <stdatomic.h>

/* Set `open` and zero the rest. Mail that has been posted must stay alive until `open` is called.
 */
typedef struct tg_mail {
    void (*open)(struct tg_mail *mail); /* on the receiver; may free or post the mail again */
    struct tg_mail *next;
    atomic_bool posted;
} tg_mail;

typedef struct tg_mailbox {
    _Alignas(TG_CACHE_LINE) _Atomic(tg_mail *) newest;
    void (*wake)(struct tg_mailbox *mailbox); /* on a poster, when the box stops being empty */
    atomic_uint posters;                      /* threads now inside tg_mailbox_post() */
} tg_mailbox;

/* Any thread; safe in a signal handler if `wake` is. Mail that is already waiting is opened once
 * for both posts. The receiver sees everything written before either. */
void tg_mailbox_post(tg_mailbox *mailbox, tg_mail *mail);

/* Receiver only. Opens the waiting mail, oldest first. */
void tg_mailbox_drain(tg_mailbox *mailbox);

/* Call this before freeing the box: a poster may still be inside `wake` after its mail was opened.
 */
void tg_mailbox_await_posters(const tg_mailbox *mailbox);

static inline bool tg_mailbox_has_mail(const tg_mailbox *mailbox)
{
    return atomic_load(&mailbox->newest) != NULL;
}

#endif
