/* When messages that have failed or stepped aside get a slot: within the retry budget, by turns
 * with fresh ones. Owner core only. */
#ifndef TG_DELIVERY_RETRIES_H
#define TG_DELIVERY_RETRIES_H

#include "delivery/held.h"

void tg_retries_init(tg_context *context);
void tg_retries_fini(tg_context *context);

/* The retry whose turn it is; NULL if there is none, or if a fresh message should go first. The
 * processor is woken when the budget allows one. */
tg_held *tg_retries_next(tg_context *context, bool fresh_waiting);

/* For a ready message, while there is evidence or it has a history. False if it has left the line
 * instead: it is fresh and its kind is down, or it is a copy that finds no budget. */
TG_MUST_USE bool tg_retries_admit(tg_held *held);

/* A search has found a healthy message beyond this one, which steps aside. */
void tg_retries_pass_over(tg_held *held);

/* Lets those that stepped aside with their kind back in line, if it is no longer down. */
void tg_retries_recall_kinds(tg_context *context);

/* No failing message is left, so those that stepped aside need not pay for its failures. */
void tg_retries_forgive(tg_context *context);

/* Around each try of a message that has a history. */
void tg_retries_note_start(tg_held *held);
void tg_retries_note_end(tg_held *held);

void tg_retries_note_success(tg_context *context);

/* A call that needs no budget has started, so one that does may go next. */
void tg_retries_give_turn(tg_context *context);

#endif
