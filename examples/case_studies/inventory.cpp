// Ordinary use of the standard library, which keeps every part of the compiler busy.
#include <algorithm>
#include <functional>
#include <map>
#include <memory>
#include <sstream>
#include <string>
#include <unordered_map>
#include <vector>

template <typename Key, typename Amount>
std::string ledger(std::vector<std::pair<Key, Amount>> entries) {
    std::stable_sort(entries.begin(), entries.end(), std::greater<>());
    std::unordered_map<Key, std::shared_ptr<Amount>> latest;
    std::map<Key, Amount> totals;
    for (const auto &[key, amount] : entries) {
        latest[key] = std::make_shared<Amount>(amount);
        totals[key] += amount;
    }
    std::ostringstream text;
    for (const auto &[key, total] : totals) text << key << ' ' << total << ' ' << *latest[key];
    return text.str();
}

template std::string ledger(std::vector<std::pair<std::string, double>>);
template std::string ledger(std::vector<std::pair<int, std::string>>);
template std::string ledger(std::vector<std::pair<long, float>>);
