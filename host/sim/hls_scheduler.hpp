// Runs each process of a dataflow region as a coroutine, in a seeded order, and notices when all of them wait.
#pragma once

#include <ucontext.h>

#include <functional>
#include <list>
#include <memory>
#include <random>
#include <utility>

namespace mpfast {

class Scheduler {
  public:
    explicit Scheduler(unsigned seed) : random_(seed) {}

    // False on a deadlock, which abandons the processes where they stand.
    bool run(std::function<void()> top) {
        start(std::move(top));
        return resume();
    }

    // Until all have ended, which gives true, or all wait.
    bool resume() {
        while (!processes_.empty()) {
            running_ = choose();
            if (!running_) return false;
            swapcontext(&home_, &running_->context);
            processes_.remove_if([](const Process& process) { return process.ended; });
        }
        return true;
    }

    void start(std::function<void()> body) {
        processes_.emplace_back();
        Process& process = processes_.back();
        process.body = std::move(body);
        process.parent = running_;
        process.speed = 1u << random_() % 12;  // so uneven that some FIFOs stay full and others empty
        if (running_) ++running_->children;
        getcontext(&process.context);
        process.context.uc_stack.ss_sp = process.stack.get();
        process.context.uc_stack.ss_size = STACK_BYTES;
        process.context.uc_link = &home_;
        makecontext(&process.context, enter, 0);
    }

    // Lets others run until `ready` holds, and now and then even if it does.
    void wait(std::function<bool()> ready) {
        if (ready() && random_() % 8 != 0) return;
        running_->ready = std::move(ready);
        swapcontext(&running_->context, &home_);
    }

    // Lets the others run until all of them wait. Only one process may do this.
    void settle() {
        running_->ready = [] { return false; };
        settling_ = running_;
        swapcontext(&running_->context, &home_);
    }

    // Waits for the processes that this one started.
    void join() {
        const Process* parent = running_;
        wait([parent] { return parent->children == 0; });
    }

    // Null while processes run one after the other.
    static Scheduler*& current() {
        static thread_local Scheduler* scheduler = nullptr;
        return scheduler;
    }

  private:
    static constexpr size_t STACK_BYTES = 4 << 20;  // line buffers lie on it

    struct Process {
        std::function<void()> body;
        std::function<bool()> ready = [] { return true; };
        std::unique_ptr<char[]> stack{new char[STACK_BYTES]};
        ucontext_t context;
        Process* parent;
        unsigned speed, children = 0;
        bool ended = false;
    };

    static void enter() {
        Process& process = *current()->running_;
        process.body();
        process.ended = true;
        if (process.parent) --process.parent->children;
    }

    Process* choose() {
        Process* chosen = nullptr;
        unsigned total = 0;
        for (Process& process : processes_) {
            if (process.ready() && random_() % (total += process.speed) < process.speed) chosen = &process;
        }
        return chosen ? chosen : std::exchange(settling_, nullptr);
    }

    std::minstd_rand random_;
    std::list<Process> processes_;
    Process *running_ = nullptr, *settling_ = nullptr;
    ucontext_t home_;
};

}  // namespace mpfast
