// Comes before a C++ program that has tests, and writes the lines that reports.py reads.
#include <bits/stdc++.h>

extern "C" [[noreturn]] void _exit(int);

namespace kcode {

struct Failed {
    const char* condition;
};

inline char* arguments[] = {const_cast<char*>("program"), nullptr};

template <class T, template <class> class Member, class = void>
constexpr bool has = false;
template <class T, template <class> class Member>
constexpr bool has<T, Member, std::void_t<Member<T>>> = true;

template <class T> using Begin = decltype(std::declval<T>().begin());
template <class T> using Key = typename T::key_type;
template <class T> using Mapped = typename T::mapped_type;
template <class T> using Size = decltype(std::tuple_size<T>::value);

inline std::string quoted(std::string_view text) {
    std::string json = "\"";
    for (unsigned char c : text) {
        char escape[8];
        bool is_special = c < ' ' || c == '"' || c == '\\';
        std::snprintf(escape, sizeof escape, is_special ? "\\u%04x" : "%c", c);
        json += escape;
    }
    json += '"';
    return json;
}

template <class T>
std::string json(const T& value) {
    char number[48];
    std::string items;
    auto add = [&](const auto& item) {
        items.append(items.empty() ? "" : ", ").append(kcode::json(item));
    };
    if constexpr (std::is_same_v<T, bool>) {
        return value ? "true" : "false";
    } else if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
        // A long double holds every 64-bit integer, and 17 digits every double.
        const char* form = std::is_floating_point_v<T> ? "%.17Lg" : "%.0Lf";
        std::snprintf(number, sizeof number, form, static_cast<long double>(value));
        return number;
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
        return kcode::quoted(value);
    } else if constexpr (has<T, Begin>) {
        for (const auto& item : value) add(item);
        if constexpr (has<T, Key>) {
            return items.insert(0, has<T, Mapped> ? "{\"map\": [" : "{\"set\": [").append("]}");
        }
    } else if constexpr (has<T, Size>) {
        std::apply([&](const auto&... item) { (add(item), ...); }, value);
    } else {
        return "{\"not plain data\": true}";
    }
    return items.insert(0, "[").append("]");
}

inline void run(int number, const char* token, std::string (*test)()) {
    const char* kind = "error";
    std::string text;
    try {
        text = test();
        kind = text.empty() ? "passed" : "answer";
        std::fprintf(stderr, "\n@kcode %d %s %s %s\n", number, kind, token, text.c_str());
        std::fflush(stderr);
        return;
    } catch (const Failed& failed) {
        kind = "wrong_answer", text = failed.condition;
    } catch (const std::bad_alloc&) {
        kind = "out_of_memory", text = "std::bad_alloc";
    } catch (const std::exception& error) {
        text.append("an exception was thrown: ").append(error.what());
    } catch (...) {
        text = "an exception was thrown";
    }
    std::fprintf(stderr, "\n@kcode %d %s - %s\n", number, kind, kcode::quoted(text).c_str());
    std::fflush(stderr);
}

}  // namespace kcode
